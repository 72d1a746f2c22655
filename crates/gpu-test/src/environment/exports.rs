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
    /// The entries that the set-up script has added to lists such as `PYTHONPATH`.
    script_entries: Vec<(String, Vec<String>)>,
}

struct Step {
    suite: String,
    variant: Option<String>,
    /// Whether the step is the variant's, and not one that all of the suite's variants have.
    is_of_variant: bool,
    exports: Exports,
}

impl Step {
    /// Whether the step ran for a variant with another value on an axis that `variant` has too.
    fn is_for_other_than(&self, variant: Option<&str>) -> bool {
        fn values(variant: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
            variant.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='))
        }
        values(self.variant.as_deref()).any(|(axis, value)| {
            values(variant).any(|(other_axis, other)| axis == other_axis && value != other)
        })
    }
}

impl ExportHistory {
    /// Takes note of a list that the set-up script has exported. `before` is what the script was given.
    pub(super) fn add_script_list(&mut self, name: &str, list: &str, before: &Environment) {
        self.script_entries.push((name.into(), added_entries(list, before.get(name))));
    }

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
        // What sets one variant up must not make the others test the same thing. A step that all
        // variants share may build only once, so its other runs count too, beneath the matching one.
        let is_seen = |step: &&Step| !(step.is_of_variant && step.is_for_other_than(variant));
        let mut steps: Vec<_> = self.steps.iter().filter(is_seen).collect();
        for of_one_suite in steps.chunk_by_mut(|one, next| one.suite == next.suite) {
            of_one_suite.sort_by_key(|step| !step.is_for_other_than(variant));
        }
        let own_steps = steps.iter().rev().take_while(|step| is_own(step)).count();
        let (earlier, own) = steps.split_at(steps.len() - own_steps);
        let mut seen = StepExports {
            earlier: earlier.iter().flat_map(|step| &step.exports.variables).collect(),
            own: own.iter().flat_map(|step| &step.exports.variables).collect(),
            kept_entries: Vec::new(),
            written: self.written.iter().collect(),
            paths: steps.iter().flat_map(|step| &step.exports.paths).map(OsStr::new).collect(),
        };
        for (name, entries) in &self.script_entries {
            let is_exported = seen.earlier.iter().chain(&seen.own).any(|(other, _)| other == name);
            if !is_exported && !spec.is_set_by_suite(name) {
                seen.kept_entries.push((name, entries.clone()));
            }
        }
        for (name, _) in seen.earlier.iter().copied().filter(|(name, _)| is_list(name)) {
            let after = activated.get(name).unwrap_or_default();
            seen.kept_entries.push((name, added_entries(&after, base.get(name))));
        }
        seen
    }
}

fn added_entries(list: &str, before: Option<String>) -> Vec<String> {
    let before = before.unwrap_or_default();
    list.split(LIST_SEPARATOR)
        .filter(|entry| !has_entry(&before, entry))
        .map(String::from)
        .collect()
}
