//! What the rerun command of a script's test may repeat of the script's variables and arguments.
//!
//! A script may have read a secret from anywhere. So a value is shown only if it is too short to be
//! one, names paths, or is spelled out in the script. Of any other variable only the name is.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use gpu_test_ci::MIN_SECRET_BYTES;

use crate::protocol::Offer;
use crate::{Options, Work};

const LARGEST_SCRIPT: u64 = 1_000_000;
/// The variables that shells and Python set by themselves.
const INCIDENTAL: [&str; 8] =
    ["_", "LC_CTYPE", "OLDPWD", "PS1", "PWD", "PYTHONUSERBASE", "SHLVL", "TERM"];

pub(super) struct CallRerun {
    command: Vec<String>,
    directory: PathBuf,
    /// The suite's command, and the scripts that were running as the call began.
    scripts: String,
}

impl CallRerun {
    pub(super) fn new(options: &Options, offer: &Offer, command_lines: &[String]) -> Self {
        let mut scripts =
            if let Work::Shell(text) = &options.work { text.clone() } else { String::new() };
        let words = command_lines.iter().flat_map(|line| line.split(' '));
        for word in words.filter(|word| [".sh", ".py"].iter().any(|end| word.ends_with(end))) {
            let path = options.directory.join(word);
            if path.metadata().is_ok_and(|it| it.is_file() && it.len() <= LARGEST_SCRIPT) {
                scripts += &fs::read_to_string(path).unwrap_or_default();
            }
        }
        Self { command: offer.command.clone(), directory: offer.directory.clone(), scripts }
    }

    /// Adds to `options` the variables that the script has set. Our entries in path lists are
    /// in `own_folder`.
    pub(super) fn add_variables(
        &self,
        changed: BTreeMap<String, String>,
        own_folder: &Path,
        options: &mut Options,
    ) {
        for (name, value) in changed {
            let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            if !is_word || INCIDENTAL.contains(&name.as_str()) {
                continue;
            }
            let parts = value.split(':').filter(|part| !Path::new(part).starts_with(own_folder));
            let value = parts.collect::<Vec<_>>().join(":");
            if !self.may_show(&value) {
                let stand_in = format!("{name}=\"${{{name}?}}\"");
                options.rerun_words.insert(format!("{name}={value}"), stand_in);
            }
            options.env.retain(|(declared, _)| *declared != name);
            options.env.push((name, value));
        }
    }

    /// The words that start pytest with these `arguments`, unless one of them may not be shown.
    pub(super) fn pytest_line(&self, arguments: &[String]) -> Option<Vec<OsString>> {
        let may_show = |word: &String| match word.split_once('=') {
            Some((option, value)) if option.starts_with("--") => self.may_show(value),
            _ => word.starts_with("--") || self.may_show(word),
        };
        let words = self.command.iter().chain(arguments).map(OsString::from);
        if arguments.iter().all(may_show) { Some(words.collect()) } else { None }
    }

    fn may_show(&self, value: &str) -> bool {
        let is_path = |part: &str| {
            let path = self.directory.join(part);
            // A file may be yet to be written. But base64 may begin with the only `/` that it has.
            let has_folder = part.trim_start_matches('/').contains('/');
            path.exists() || (has_folder && path.parent().is_some_and(Path::is_dir))
        };
        value.len() < MIN_SECRET_BYTES
            || self.scripts.contains(value)
            || value.split(':').all(|part| is_path(part) || part.starts_with("/usr/"))
    }
}
