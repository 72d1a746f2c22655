//! `gpu-test.yml`: its keys, and reading it.

mod expand;
mod value;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

pub(crate) use self::value::{Resolver, Value};
use crate::hint;

const NAMES: [&str; 2] = ["gpu-test.yml", "gpu-test.yaml"];
const LARGEST: u64 = 1 << 20;

/// The keys that both the top level and a suite may set.
#[derive(Clone, Copy)]
pub(crate) struct Level<'a> {
    pub(crate) env: &'a IndexMap<String, Value>,
    pub(crate) python: Option<&'a Value>,
    pub(crate) working_directory: Option<&'a Value>,
    pub(crate) timeout: Option<&'a Value>,
    pub(crate) retries: Option<&'a Value>,
    pub(crate) workers: Option<&'a Value>,
    pub(crate) isolate: Option<&'a Value>,
    pub(crate) fork: Option<&'a Value>,
    pub(crate) max_restarts: Option<&'a Value>,
}

/// Defines a struct with the keys of a [`Level`] and some of its own. `#[serde(flatten)]` would
/// lose line numbers, let unknown keys pass and read `1.10` as 1.1.
macro_rules! level {
    ($(#[$doc:meta])* $name:ident { $($own:tt)* }) => {
        level!($(#[$doc])* $name { $($own)* }
            python working_directory timeout retries workers isolate fork max_restarts);
    };
    ($(#[$doc:meta])* $name:ident { $($own:tt)* } $($key:ident)+) => {
        $(#[$doc])*
        #[derive(Default, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub(crate) struct $name {
            $($own)*
            env: IndexMap<String, Value>,
            $($key: Option<Value>,)+
        }

        impl $name {
            pub(crate) fn level(&self) -> Level<'_> {
                Level { env: &self.env, $($key: self.$key.as_ref(),)+ }
            }
        }
    };
}

level! {
    /// The whole file.
    Config {
        #[serde(skip)]
        pub(crate) path: PathBuf,
        pub(crate) suites: IndexMap<String, Suite>,
        pub(crate) deadline: Option<Value>,
        pub(crate) fail_fast: Option<Value>,
    }
}

level! {
    /// One entry of `suites`.
    Suite {
        /// The inner option is empty for `pytest:` with no arguments.
        #[serde(deserialize_with = "present")]
        #[allow(clippy::option_option)]
        pub(crate) pytest: Option<Option<Value>>,
        pub(crate) deadline: Option<Value>,
    }
}

fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

impl Config {
    /// Reads the given file, or else the one in the current folder, if any.
    pub(crate) fn load(given: Option<&Path>) -> Result<Self> {
        let mut config = match given.or(NAMES.iter().map(Path::new).find(|path| path.exists())) {
            Some(path) => Self { path: path.into(), ..parse(path, &read_text(path)?)? },
            None => Self::default(),
        };
        if config.suites.is_empty() {
            config
                .suites
                .insert("default".into(), Suite { pytest: Some(None), ..Suite::default() });
        }
        for (name, suite) in &config.suites {
            let path = config.path.display();
            let is_word = |c: char| c.is_alphanumeric() || "-_.".contains(c);
            if !name.starts_with(char::is_alphanumeric)
                || !name.chars().all(is_word)
                || name.len() > 100
            {
                let hint =
                    "use up to 100 letters, digits, `-`, `_` and `.`, with a letter or digit first";
                return Err(hint::error(format!("{path}: `{name}` cannot name a suite"), hint));
            }
            if suite.pytest.is_none() {
                let hint = "add a line such as `pytest: tests`";
                return Err(hint::error(
                    format!("{path}: suite `{name}` has nothing to run"),
                    hint,
                ));
            }
        }
        Ok(config)
    }
}

/// Reads UTF-8, or UTF-16 that starts with a byte order mark.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.len() as u64 > LARGEST {
        bail!("{} is larger than the limit of 1 MiB", path.display());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(hint::error(format!("{} is not UTF-8 text", path.display()), "save it as UTF-8")),
    }
}

fn parse(path: &Path, text: &str) -> Result<Config> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let config: Result<Option<Config>, _> = serde_saphyr::from_str_with_options(text, options);
    config.map(Option::unwrap_or_default).map_err(|error| {
        let location = error.location();
        let place = value::place(path, location.as_ref());
        let line = location
            .and_then(|at| text.lines().nth(usize::try_from(at.line()).ok()?.checked_sub(1)?));
        if let serde_saphyr::Error::SerdeUnknownField { field, expected, .. } = &error {
            let problem = format!("{place}: unknown key `{field}`");
            return hint::error(problem, hint::spelling(field, "keys here", expected));
        }
        let message = serde_saphyr::MessageFormatter::format_message(
            &serde_saphyr::UserMessageFormatter,
            &error,
        );
        let hint = match line {
            Some(line) if line.trim_start_matches(' ').starts_with('\t') => {
                "indent with spaces, not tabs".into()
            }
            Some(line) => format!("the line is: {}", gpu_test_report::one_line(line, 120)),
            None => "the file must be one YAML map".into(),
        };
        hint::error(format!("{place}: {message}"), hint)
    })
}
