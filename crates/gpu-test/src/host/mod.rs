//! The CI host that started this process, as its variables describe it.
//!
//! `gpu-test-ci` knows each host's variables. This module only hands it the process's environment.

pub(crate) mod credentials;

use std::env;
use std::sync::LazyLock;

use gpu_test_ci::Job;
use gpu_test_ci::github::Step;

/// The inputs of `action.yml`.
const ACTION_INPUTS: [&str; 24] = [
    "command",
    "config",
    "working-directory",
    "python",
    "platform",
    "device",
    "job",
    "suites",
    "plan",
    "shard",
    "base",
    "env-json",
    "setup-script",
    "checkout",
    "ref",
    "fetch-depth",
    "submodules",
    "lfs",
    "checkout-attempts",
    "allow-fork-code",
    "token",
    "codecov-token",
    "args",
    "matrix",
];

/// The CI job, or `None` outside CI. It is detected once, since on GitHub that parses the event.
pub(crate) fn job() -> Option<&'static Job> {
    static JOB: LazyLock<Option<Job>> = LazyLock::new(|| Job::detect(variable));
    JOB.as_ref()
}

/// The GitHub step, whether that is the Action or a `run:` step. `None` outside GitHub Actions.
pub(crate) fn step() -> Option<Step> {
    Step::detect(variable)
}

/// On GitHub, which attempt of the workflow run this is, counted from 1.
pub(crate) fn attempt() -> Option<u32> {
    variable("GITHUB_RUN_ATTEMPT")?.parse().ok()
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

/// Whether a variable holds an input of the Action. Outside the Action, such a name is the user's.
pub(crate) fn is_action_input(variable: &str) -> bool {
    let is_action = env::args_os().nth(1).is_some_and(|command| command == "action");
    let name = variable.strip_prefix("INPUT_").filter(|_| is_action);
    name.is_some_and(|name| ACTION_INPUTS.iter().any(|input| input.eq_ignore_ascii_case(name)))
}
