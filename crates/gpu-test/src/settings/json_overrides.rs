//! The variables of `--env-json` and `--env-file`, which outrank the file and set-up.

use gpu_test_env::{Environment, from_json};
use indexmap::IndexMap;

use crate::base::error::{Failure, Result};
use crate::base::os::{LIST_SEPARATOR, is_list};
use crate::base::text_file;
use crate::cli::EnvironmentFlags;
use crate::console::Console;

pub(crate) struct JsonOverrides(IndexMap<String, String>);

impl JsonOverrides {
    /// Also has `console` mask the secrets among the variables. Files are read first, so that text on the
    /// command line overrides them.
    pub(crate) fn read(flags: &EnvironmentFlags, console: &Console) -> Result<Self> {
        let parse = |text: &str, source: &str| {
            from_json(text).map_err(|error| Failure::usage(format!("{source}: {error}")))
        };
        let mut variables = IndexMap::new();
        for path in &flags.env_file {
            variables.extend(parse(&text_file::read(path)?, &path.to_string_lossy())?);
        }
        for text in &flags.env_json {
            variables.extend(parse(text, "env-json")?);
        }
        console.add_secrets_in(variables.iter());
        Ok(Self(variables))
    }

    pub(super) fn get(&self, name: &str) -> Option<&String> {
        self.0.get(name)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// Whether an activation or a step may set `name` to `value`. If `name` is overridden, the only
    /// change allowed is to add entries to a list such as `PATH`.
    pub(crate) fn allows(&self, name: &str, value: &str) -> bool {
        self.0.get(name).is_none_or(|given| {
            let is_kept = |entry: &str| entry.is_empty() || has_entry(value, entry);
            is_list(name) && given.split(LIST_SEPARATOR).all(is_kept)
        })
    }

    /// Undoes each change to `variables` that [`Self::allows`] would refuse.
    pub(crate) fn restore(&self, variables: &mut Environment) {
        for (name, given) in &self.0 {
            if !variables.get(name).is_some_and(|value| self.allows(name, &value)) {
                variables.set(name, given);
            }
        }
    }
}

/// Whether a list of folders, such as the value of `PATH`, has `entry`.
pub(crate) fn has_entry(list: &str, entry: &str) -> bool {
    list.split(LIST_SEPARATOR).any(|listed| listed == entry)
}
