//! Logs what gpu-test has changed in the environment.

use std::ffi::OsStr;

use gpu_test_env::Environment;
use gpu_test_report::one_line;

use crate::base::os::is_list;
use crate::console::Console;
use crate::settings::{BUILT_IN, ResolvedEnv};

const MAX_VALUE_LENGTH: usize = 500;

pub(super) struct ChangeLog {
    /// The variables as of the last entry.
    shown: Environment,
}

impl ChangeLog {
    pub(super) fn since(shown: Environment) -> Self {
        Self { shown }
    }

    /// Keeps a change out of the log, by treating it as shown already.
    pub(super) fn leave_out(&mut self, name: &str, value: &OsStr) {
        self.shown.set(name, value);
    }

    /// The built-in variables are listed only on request, since every run has them.
    pub(super) fn show(&mut self, env: &ResolvedEnv, console: &Console) {
        let environment = &env.variables;
        let mut changes: Vec<_> = environment.changes_since(&self.shown).collect();
        if !console.is_verbose() {
            changes.retain(|(name, _)| !BUILT_IN.iter().any(|known| name == known));
        }
        if changes.is_empty() {
            return;
        }
        console.begin_step("Environment");
        for (name, value) in changes {
            let name = name.to_string_lossy();
            let line = match value.map(|_| env.shown_value(&name)) {
                Some(Some(value)) => {
                    let value = abridged(&name, &value, self.shown.get(&name));
                    format!("  {name}={}", one_line(&console.mask(&value), MAX_VALUE_LENGTH))
                }
                Some(None) => format!("  set {name}"),
                None => format!("  unset {name}"),
            };
            console.line(&line);
        }
        console.end_step();
        self.shown = environment.clone();
    }
}

/// Shortens a list that only has new entries in front to `NEW:$NAME`.
fn abridged(name: &str, value: &str, before: Option<String>) -> String {
    let before = before.filter(|before| is_list(name) && !before.is_empty());
    match before.and_then(|before| value.strip_suffix(&format!(":{before}"))) {
        Some(gained) => format!("{gained}:${name}"),
        None => value.into(),
    }
}
