//! What the set-up steps have exported so far, and how each suite sees that.

use std::ffi::OsStr;

use gpu_test_env::{Environment, Exports};

use crate::base::os::{LIST_SEPARATOR, is_list};
use crate::settings::{EnvSpec, StepExports, has_entry};

#[derive(Default)]
pub(super) struct ExportHistory {
    /// The exports of each step in the order that they ran, with the title of the step's suite.
    steps: Vec<(String, Exports)>,
    /// The exported variables that stand as `NAME=value` in the commands of their steps.
    written: Vec<(String, String)>,
}

impl ExportHistory {
    /// `commands` are the step's, if they are from the file.
    pub(super) fn add(&mut self, spec: &EnvSpec, exports: Exports, commands: &str) {
        let is_written =
            |(name, value): &&(String, String)| commands.contains(&format!("{name}={value}"));
        self.written.extend(exports.variables.iter().filter(is_written).cloned());
        self.steps.push((spec.title(), exports));
    }

    /// `base` and `activated` are the variables of `spec` before and after its activation.
    pub(super) fn seen_by(
        &self,
        spec: &EnvSpec,
        base: &Environment,
        activated: &Environment,
    ) -> StepExports<'_> {
        let title = spec.title();
        let own_steps = self.steps.iter().rev().take_while(|(suite, _)| *suite == title).count();
        let (earlier, own) = self.steps.split_at(self.steps.len() - own_steps);
        let mut seen = StepExports {
            earlier: earlier.iter().flat_map(|(_, exports)| &exports.variables).collect(),
            own: own.iter().flat_map(|(_, exports)| &exports.variables).collect(),
            activation_entries: Vec::new(),
            written: self.written.iter().collect(),
            paths: self
                .steps
                .iter()
                .flat_map(|(_, exports)| &exports.paths)
                .map(OsStr::new)
                .collect(),
        };
        for (name, _) in seen.earlier.iter().copied().filter(|(name, _)| is_list(name)) {
            let before = base.get(name).unwrap_or_default();
            let after = activated.get(name).unwrap_or_default();
            let added = after.split(LIST_SEPARATOR).filter(|entry| !has_entry(&before, entry));
            seen.activation_entries.push((name, added.map(String::from).collect()));
        }
        seen
    }
}
