//! What set-up adds to the variables of the file.

use std::ffi::OsStr;

use gpu_test_env::Environment;

use super::json_overrides::has_entry;
use crate::base::os::LIST_SEPARATOR;

/// What the set-up steps so far have exported, as one suite sees it.
#[derive(Default)]
pub(crate) struct StepExports<'a> {
    /// The variables from the shared steps and from earlier suites. The suite's `env` overrides them.
    pub(crate) earlier: Vec<&'a (String, String)>,
    /// The variables from the suite's own steps, which override its `env`.
    pub(crate) own: Vec<&'a (String, String)>,
    /// Those of both whose values are written in their steps, and so are no secrets from outside.
    pub(crate) written: Vec<&'a (String, String)>,
    /// What the set-up script has added to lists, and what this suite's activation adds to a list that
    /// was exported without it.
    pub(crate) kept_entries: Vec<KeptEntries>,
    /// The folders that steps have added to `PATH`, the oldest first.
    pub(crate) paths: Vec<&'a OsStr>,
}

/// Entries that are put back into a list such as `PATH`, if a later value of it lacks them.
#[derive(Clone, Default)]
pub(crate) struct KeptEntries {
    pub(crate) name: String,
    pub(crate) front: Vec<String>,
    /// The entries that `front` was put before. If the list has none of them, `front` comes first.
    pub(crate) middle: String,
    pub(crate) back: Vec<String>,
}

impl KeptEntries {
    pub(super) fn restore(&self, variables: &mut Environment) {
        let list = variables.get(&self.name).unwrap_or_default();
        let is_missing = |entry: &&str| !entry.is_empty() && !has_entry(&list, entry);
        let [front, back] =
            [&self.front, &self.back].map(|all| all.iter().map(String::as_str).filter(is_missing));
        let mut entries: Vec<_> = list.split(LIST_SEPARATOR).filter(|_| !list.is_empty()).collect();
        let start = entries
            .iter()
            .position(|it| !it.is_empty() && has_entry(&self.middle, it))
            .unwrap_or(0);
        entries.splice(start..start, front);
        entries.extend(back);
        variables.set(&self.name, entries.join(&LIST_SEPARATOR.to_string()));
    }
}
