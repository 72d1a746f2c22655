//! What the set-up steps have exported so far, and how each suite sees that.

use std::ffi::OsStr;

use gpu_test_env::{Environment, Exports};

use crate::base::os::{LIST_SEPARATOR, is_list};
use crate::settings::{EnvSpec, KeptEntries, StepExports, StepSpec, has_entry};

#[derive(Default)]
pub(super) struct ExportHistory {
    /// In the order that they ran.
    steps: Vec<Step>,
    /// The exported variables that stand as `NAME=value` in the commands of their steps.
    written: Vec<(String, String)>,
    /// What the set-up script has added to lists that the file's `env` sets too.
    script_entries: Vec<KeptEntries>,
}

struct Step {
    suite: String,
    /// The variant that the step ran for.
    variant: Option<String>,
    /// The axis and the value that have the step, unless all of the suite's variants share it.
    owner: Option<String>,
    exports: Exports,
}

impl ExportHistory {
    /// Takes note of what the set-up script has added to a list, whose value was `given`. Returns
    /// false if it has replaced that value.
    pub(super) fn add_script_list(&mut self, name: &str, list: &str, given: &str) -> bool {
        let is_given = |entry: &&str| has_entry(given, entry);
        let entries = list.split(LIST_SEPARATOR).filter(|entry| !entry.is_empty());
        let front = entries.clone().take_while(|entry| !is_given(entry)).map(String::from);
        let rest = entries.skip_while(|entry| !is_given(entry));
        let is_extended = rest.clone().next().is_some();
        if is_extended {
            let back = rest.filter(|entry| !is_given(entry)).map(String::from).collect();
            self.script_entries.push(KeptEntries {
                name: name.into(),
                front: front.collect(),
                middle: given.into(),
                back,
            });
        }
        is_extended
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
            owner: step.and_then(StepSpec::variant),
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
        // What sets one variant up must not make the others test the same thing.
        let is_seen = |step: &&Step| {
            let meant_for = step.owner.as_deref().or(step.variant.as_deref());
            if step.suite == suite { is_own(step) } else { !disagree(meant_for, variant) }
        };
        let steps: Vec<_> = self.steps.iter().filter(is_seen).collect();
        let own_steps = steps.iter().rev().take_while(|step| is_own(step)).count();
        let (earlier, own) = steps.split_at(steps.len() - own_steps);
        let mut seen = StepExports {
            earlier: earlier.iter().flat_map(|step| &step.exports.variables).collect(),
            own: own.iter().flat_map(|step| &step.exports.variables).collect(),
            kept_entries: Vec::new(),
            written: self.written.iter().collect(),
            paths: steps.iter().flat_map(|step| &step.exports.paths).map(OsStr::new).collect(),
        };
        for kept in &self.script_entries {
            let mut exported = seen.earlier.iter().chain(&seen.own);
            if !exported.any(|(name, _)| *name == kept.name)
                && !spec.is_replaced_by_suite(&kept.name)
            {
                seen.kept_entries.push(kept.clone());
            }
        }
        for (name, _) in seen.earlier.iter().copied().filter(|(name, _)| is_list(name)) {
            let before = base.get(name).unwrap_or_default();
            let after = activated.get(name).unwrap_or_default();
            let added = after.split(LIST_SEPARATOR).filter(|entry| !has_entry(&before, entry));
            let front = added.map(String::from).collect();
            seen.kept_entries.push(KeptEntries {
                name: name.clone(),
                front,
                ..KeptEntries::default()
            });
        }
        seen
    }
}

/// Whether two variants, such as `backend=gloo,init=file`, have different values on one axis.
fn disagree(one: Option<&str>, other: Option<&str>) -> bool {
    fn values(variant: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
        variant.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='))
    }
    values(one).any(|(axis, value)| values(other).any(|it| it.0 == axis && it.1 != value))
}
