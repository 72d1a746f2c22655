//! What the set-up steps have exported so far, and how each suite sees that.

use std::ffi::OsStr;

use gpu_test_env::{Environment, Exports};

use crate::base::os::{LIST_SEPARATOR, is_list};
use crate::settings::{EnvSpec, StepExports, StepSpec, has_entry};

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
    /// Whether the step is the variant's, and not one that all of the suite's variants have.
    is_of_variant: bool,
    exports: Exports,
}

impl ExportHistory {
    /// `step` is `None` for the set-up script.
    pub(super) fn add(&mut self, spec: &EnvSpec, exports: Exports, step: Option<StepSpec<'_>>) {
        let commands = step.map_or("", StepSpec::commands);
        let is_written =
            |(name, value): &&(String, String)| commands.contains(&format!("{name}={value}"));
        self.written.extend(exports.variables.iter().filter(is_written).cloned());
        let (suite, variant) = spec.suite_and_variant();
        self.steps.push(Step {
            suite: suite.into(),
            variant: variant.map(String::from),
            is_of_variant: step.is_some_and(StepSpec::is_of_variant),
            exports,
        });
    }

    /// `base` and `activated` are the variables of `spec` before and after its activation.
    pub(super) fn seen_by(
        &self,
        spec: &EnvSpec,
        base: &Environment,
        activated: &Environment,
    ) -> StepExports<'_> {
        let (suite, variant) = spec.suite_and_variant();
        let is_own = |step: &Step| step.suite == suite && step.variant.as_deref() == variant;
        // What sets one variant up must not make its siblings test the same thing.
        let is_seen = |step: &&Step| !step.is_of_variant || step.suite != suite || is_own(step);
        let steps: Vec<_> = self.steps.iter().filter(is_seen).collect();
        let own_steps = steps.iter().rev().take_while(|step| is_own(step)).count();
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
