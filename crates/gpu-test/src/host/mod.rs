//! The CI host that started this process, as its variables describe it.
//!
//! `gpu-test-ci` knows each host's variables. This module only hands it the process's environment.

pub(crate) mod credentials;

use std::env;
use std::sync::LazyLock;

use gpu_test_ci::Job;
use gpu_test_ci::github::Step;

/// The CI job, or `None` outside CI. It is detected once, since on GitHub that parses the event.
pub(crate) fn job() -> Option<&'static Job> {
    static JOB: LazyLock<Option<Job>> = LazyLock::new(|| Job::detect(variable));
    JOB.as_ref()
}

/// The GitHub step, whether that is the Action or a `run:` step. `None` outside GitHub Actions.
pub(crate) fn step() -> Option<Step> {
    Step::detect(variable)
}

/// Reads a variable of this process. The libraries take this function, and read none themselves.
pub(crate) fn variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

/// Reads a variable and trims it. A blank one counts as unset, since GitHub gives an empty string
/// for an input or a secret that has no value.
pub(crate) fn non_blank_variable(name: &str) -> Option<String> {
    Some(variable(name)?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads an input of the Action, by its name in `action.yml`.
pub(crate) fn action_input(name: &str) -> Option<String> {
    non_blank_variable(&format!("INPUT_{}", name.to_uppercase()))
}
