//! Builds the shell commands that run a failed test again.

use std::ffi::OsString;
use std::path::Path;

use crate::Options;
use crate::os::files::with_slashes;

const LONGEST_ID: usize = 500;

/// `words` start pytest with the suite's arguments, less those that name tests.
pub(super) fn one_test(
    options: &Options,
    mut words: Vec<OsString>,
    file: &Path,
    id: &str,
) -> String {
    // An id is relative to pytest's root folder, and an argument to the current one.
    let file = with_slashes(file.strip_prefix(&options.directory).unwrap_or(file));
    let mut names = id.find("::").map_or("", |start| &id[start..]);
    if names.len() > LONGEST_ID || names.contains(char::is_control) {
        names = names.split('[').next().unwrap_or(names);
    }
    words.push(format!("{}{names}", file.display()).into());
    whole_command(options, &words)
}

/// Runs a program with its arguments, in the suite's folder and with the suite's variables.
pub(super) fn whole_command(options: &Options, program: &[OsString]) -> String {
    let quote_path = |path: &Path| quote(&with_slashes(path).to_string_lossy());
    let mut words = Vec::new();
    let here = std::env::current_dir().unwrap_or_default();
    if options.directory != here {
        let folder = options.directory.strip_prefix(&here).unwrap_or(&options.directory);
        words.push(format!("cd {} &&", quote_path(folder)));
    }
    words.extend(options.env.iter().map(|(name, value)| format!("{name}={}", quote(value))));
    for (index, word) in program.iter().enumerate() {
        words.push(if index == 0 {
            quote_path(word.as_ref())
        } else {
            quote(&word.to_string_lossy())
        });
    }
    words.join(" ")
}

fn quote(word: &str) -> String {
    match word.split_once('=').filter(|(flag, _)| flag.starts_with("--")) {
        Some((flag, value)) => format!("{}={}", quote(flag), quote(value)),
        None => shell_words::quote(word).into_owned(),
    }
}
