//! Turns the flags and `gpu-test.yml` into the values that the rest of the binary works with. No
//! stage sees a flag or a key: a flag outranks the file, and that is decided here alone.
//!
//! A value in the file may use a variable that only set-up provides. So there are two kinds of type:
//!
//! - A `…Spec` is a part of the configuration that waits for its variables. Its methods take a
//!   [`ResolvedEnv`].
//! - `…Settings` are plain values. [`RunSettings`] are resolved once, before anything runs.
//!   [`SuiteSettings`] are resolved then too, to find mistakes early, and finally after set-up.

mod cache;
mod checkout;
mod coverage;
mod env;
mod history;
mod interpreter;
mod json_overrides;
mod narrowing;
mod plan;
mod preview;
mod probe;
mod pytest_args;
mod python_choice;
mod requirement;
mod rerun;
mod run;
mod skip;
mod step;
mod step_exports;
mod suite;
mod suite_names;
#[cfg(test)]
mod tests;
mod uploads;
mod work;

pub(crate) use self::cache::CacheSettings;
pub(crate) use self::checkout::{CheckoutSettings, ProjectSettings};
pub(crate) use self::coverage::{CoverageSettings, ReportOptions};
pub(crate) use self::env::{EnvSpec, ResolvedEnv, load_config};
pub(crate) use self::history::{HistoryLocation, PlanSource, config_name_in};
pub(crate) use self::interpreter::{Interpreter, is_made_from, is_same_file};
pub(crate) use self::json_overrides::{JsonOverrides, has_entry};
pub(crate) use self::narrowing::{NamedTest, Narrowing, take_failed};
pub(crate) use self::plan::{PlanSpec, PlannedSuite, ShardPolicy, ShardTarget};
pub(crate) use self::probe::{HealthCheck, ProbeSettings};
pub(crate) use self::pytest_args::paths as paths_in_arguments;
pub(crate) use self::python_choice::Choice;
pub(crate) use self::requirement::Requirement;
pub(crate) use self::run::{
    RunEnvironments, RunSettings, RunSpec, informing_option, shard_artifact_labels,
};
pub(crate) use self::skip::{ChangeFilter, RepoPaths, SkipRule, SkipSettings};
pub(crate) use self::step::{StepSettings, StepSpec};
pub(crate) use self::step_exports::{KeptEntries, StepExports};
pub(crate) use self::suite::{SuiteSettings, SuiteSpec};
pub(crate) use self::suite_names::split as split_suite_names;
pub(crate) use self::uploads::{
    ArtifactSettings, CodecovSettings, FlagcicdSettings, Service, UploadPolicy, UploadSpec,
};
pub(crate) use self::work::SuiteKind;
pub(crate) use crate::config::shown::BUILT_IN;
pub(crate) use crate::config::{DEFAULT_CUDA_HOME, Phase};
