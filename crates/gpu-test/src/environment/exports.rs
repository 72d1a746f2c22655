//! What the set-up steps have exported so far, and how each suite sees that.

use std::ffi::OsStr;

use gpu_test_env::{Environment, Exports};

use crate::base::os::{LIST_SEPARATOR, is_list};
use crate::settings::{EnvSpec, StepExports, has_entry};

#[derive(Default)]
pub(super) struct ExportHistory {
    /// In the order that they ran.
    steps: Vec<Step>,
    /// The exported variables that stand as `NAME=value` in the commands of their steps.
    written: Vec<(String, String)>,
}

struct Step {
    suite: String,
    variant: Option<String>,
    exports: Exports,
}

impl ExportHistory {
    /// `commands` are the step's, if they are from the file.
    pub(super) fn add(&mut self, spec: &EnvSpec, exports: Exports, commands: &str) {
        let is_written =
            |(name, value): &&(String, String)| commands.contains(&format!("{name}={value}"));
        self.written.extend(exports.variables.iter().filter(is_written).cloned());
        let (suite, variant) = spec.suite_and_variant();
        self.steps.push(Step { suite: suite.into(), variant: variant.map(String::from), exports });
    }

    /// `base` and `activated` are the variables of `spec` before and after its activation.
    pub(super) fn seen_by(
        &self,
        spec: &EnvSpec,
        base: &Environment,
        activated: &Environment,
    ) -> StepExports<'_> {
        let (suite, variant) = spec.suite_and_variant();
        // What sets one variant up must not make its siblings test the same thing.
        let is_seen = |step: &&Step| step.suite != suite || step.variant.as_deref() == variant;
        let steps: Vec<_> = self.steps.iter().filter(is_seen).collect();
        let own_steps = steps.iter().rev().take_while(|step| step.suite == suite).count();
        let (earlier, own) = steps.split_at(steps.len() - own_steps);
        let mut seen = StepExports {
            earlier: earlier.iter().flat_map(|step| &step.exports.variables).collect(),
            own: own.iter().flat_map(|step| &step.exports.variables).collect(),
            activation_entries: Vec::new(),
            written: self.written.iter().collect(),
            paths: steps.iter().flat_map(|step| &step.exports.paths).map(OsStr::new).collect(),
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
