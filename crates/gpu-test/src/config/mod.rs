//! `gpu-test.yml` as it is written: its keys, its levels, the expansion of variables, and its
//! schema. What the keys mean is decided in `settings/`.

mod coverage;
mod env_maps;
mod keys;
mod pitfalls;
mod schema;
mod scope;
mod shapes;
pub(crate) mod shown;
mod suite_order;
mod uploads;
mod value;
mod variants;

use std::path::{Path, PathBuf};
use std::rc::Rc;

pub(crate) use self::env_maps::{EnvMaps, check_variable};
pub(crate) use self::keys::{Cache, Level, Require, Step, WhenChanged};
use self::keys::{Suite, Top};
pub(crate) use self::schema::schema;
pub(crate) use self::scope::{Scope, WorkKey, unknown_suite};
pub(crate) use self::shapes::List;
pub(crate) use self::value::{DEFAULT_CUDA_HOME, Phase, Resolver, Value};
use crate::base::error::{Failure, Result};
use crate::base::{text_file, words};

pub(crate) const FILE_NAMES: [&str; 2] = ["gpu-test.yml", "gpu-test.yaml"];

/// How a pattern begins that YAML takes for a tag or an alias, unless it is in quotes.
const UNQUOTED_PATTERNS: [&str; 7] = ["- !", "- *", "[!", "[*", ", !", ", *", ": **"];

/// The text of the configuration, not yet parsed. Both fields are empty if there is no file.
#[derive(Default)]
pub(crate) struct ConfigFile {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
}

impl ConfigFile {
    /// The paths where the file may be, in the order to try them. `given` is `--config`.
    pub(crate) fn candidates(given: Option<&Path>) -> Vec<&Path> {
        given.map_or_else(|| FILE_NAMES.map(Path::new).into(), |path| vec![path])
    }

    /// Reads the given file, or else the one in the current folder, if there is one.
    pub(crate) fn read(given: Option<&Path>) -> Result<Self> {
        let mut found =
            FILE_NAMES.iter().map(Path::new).filter(|path| path.exists() || path.is_symlink());
        let Some(path) = given.or(found.next()) else { return Ok(Self::default()) };
        if given.is_none() && found.next().is_some() {
            let message = format!("there is both a {}", FILE_NAMES.join(" and a "));
            return Err(Failure::usage(message).with_hint("keep one, or name one with --config"));
        }
        Ok(Self { path: path.into(), text: text_file::read(path)? })
    }

    pub(crate) fn platforms(&self) -> Result<Vec<String>> {
        Ok(parse(&self.path, &self.text)?.platforms.into_keys().collect())
    }

    /// Parses the file, applies one entry of `platforms`, and checks that each suite can run. Returns
    /// the scope of the whole run.
    pub(crate) fn for_platform(&self, platform: Option<&str>) -> Result<Scope> {
        let path = self.path.display();
        let mut top = parse(&self.path, &self.text)?;
        suite_order::restore(&mut top, &self.text);
        if top.platforms.values().flatten().any(|platform| !platform.platforms.is_empty()) {
            return Err(
                Failure::usage("a platform cannot have `platforms` of its own").prefixed(path)
            );
        }
        // In a file that defines no platforms, `--platform` is only a label for the results.
        let platform = match platform.filter(|_| !top.platforms.is_empty()) {
            Some(name) => top.platforms.shift_remove(name).ok_or_else(|| {
                let known: Vec<_> = top.platforms.keys().map(String::as_str).collect();
                Failure::usage(format!("{path}: there is no platform `{name}`"))
                    .with_hint(words::suggest(name, "platforms", &known))
            })?,
            None => None,
        };
        if top.suites.is_empty() && platform.iter().all(|platform| platform.suites.is_empty()) {
            top.suites.insert("default".into(), Suite::plain_pytest().into());
        }

        let tops = [top].into_iter().chain(platform).map(Rc::new).collect();
        let path = self.path.as_path().into();
        let text = self.text.as_str().into();
        let whole =
            Scope { path, text, name: String::new(), variant: None, tops, suites: Vec::new() };
        for name in whole.suite_names() {
            check_name(&self.path, name, "suite")?;
            for variant in whole.suite(name)?.variants()? {
                variant.work()?;
            }
        }
        Ok(whole)
    }
}

/// The names of suites and variants become parts of file names.
fn check_name(path: &Path, name: &str, what: &str) -> Result<()> {
    let is_word = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_word) && name.len() <= 100 {
        return Ok(());
    }
    let hint = "use up to 100 letters, digits, `-`, `_` and `.`, with a letter or digit first";
    let problem = format!("{}: `{name}` cannot name a {what}", path.display());
    Err(Failure::usage(problem).with_hint(hint))
}

fn parse(path: &Path, text: &str) -> Result<Top> {
    pitfalls::check(path, text)?;
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let config: Result<Option<Top>, _> = serde_saphyr::from_str_with_options(text, options);
    config.map(Option::unwrap_or_default).map_err(|error| {
        let location = error.location();
        let place = value::place(path, location.as_ref());
        let line = location
            .and_then(|at| text.lines().nth(usize::try_from(at.line()).ok()?.checked_sub(1)?));
        if let serde_saphyr::Error::SerdeUnknownField { field, expected, .. } = &error {
            let problem = format!("{place}: unknown key `{field}`");
            return Failure::usage(problem).with_hint(words::suggest(field, "keys here", expected));
        }
        let message = serde_saphyr::MessageFormatter::format_message(
            &serde_saphyr::UserMessageFormatter,
            &error,
        );
        // YAML may only stumble some lines after such a character.
        let mut code = text.lines().map(|line| line.split('#').next().unwrap_or_default()).zip(1..);
        let hidden =
            code.find_map(|(line, number)| Some((words::invisible_character(line)?, number)));
        if let Some((character, number)) = hidden {
            let problem = format!(
                "{place}: {message}; line {number} has a character that cannot be seen: {character}"
            );
            return Failure::usage(problem).with_hint("type that line again");
        }
        let hint = match line {
            Some(line) if line.trim_start_matches(' ').starts_with('\t') => {
                "indent with spaces, not tabs".into()
            }
            Some(line) if UNQUOTED_PATTERNS.iter().any(|start| line.contains(start)) => {
                "put a value that starts with `!` or `*` in quotes".into()
            }
            Some(line) => format!("the line is: {}", gpu_test_report::one_line(line, 120)),
            None => "the file must be one YAML map".into(),
        };
        Failure::usage(format!("{place}: {message}")).with_hint(hint)
    })
}
