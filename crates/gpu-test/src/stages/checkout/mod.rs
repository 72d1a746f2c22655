//! Checks out the code to test, and enters the project's folder.

mod fork;
mod wording;

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_test_checkout::{CheckedOut, Options, Token, checkout};
use gpu_test_ci::Host;

use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::console::Console;
use crate::host::{self, credentials};
use crate::repository;
use crate::settings::{CheckoutSettings, ProjectSettings};

/// Checks out this CI job's commit within `limit`, if that is asked for. Then makes the project's folder
/// the current one.
pub(crate) async fn enter(
    project: &ProjectSettings,
    limit: Option<Duration>,
    console: &Console,
) -> Result<()> {
    if project.checkout {
        // A checkout may remove the current folder and create it again.
        let here = repository::workspace()?;
        let checkout = Box::pin(of_this_job(&project.checkout_flags, console));
        let late =
            |_| Failure::new(Fault::Infrastructure, "the deadline passed during the checkout");
        tokio::time::timeout(limit.unwrap_or(Duration::MAX), checkout).await.map_err(late)??;
        env::set_current_dir(&here)
            .or_fail_with(Fault::Usage, format!("the commit has no folder {}", here.display()))?;
    }
    let Some(directory) = &project.directory else { return Ok(()) };
    let problem = format!("input `working-directory`: cannot enter {}", directory.display());
    env::set_current_dir(directory).or_fail_with(Fault::Usage, problem)
}

/// Checks out this CI job's repository and commit into its workspace.
pub(crate) async fn of_this_job(
    settings: &CheckoutSettings,
    console: &Console,
) -> Result<CheckedOut> {
    let unknown = |why| {
        Failure::usage(format!("there is nothing to check out: {why}"))
            .with_hint("name a repository and a directory: gpu-test checkout URL DIR")
    };
    let job = host::job().ok_or_else(|| unknown("this is not a CI job"))?;
    let url = job.clone_url.as_ref().ok_or_else(|| unknown("the CI job names no repository"))?;
    let folder = job.workspace.as_ref().ok_or_else(|| unknown("the CI job names no workspace"))?;

    let mut options = Options::new(url, folder);
    options.reference.clone_from(&job.reference);
    options.commit.clone_from(&job.commit);
    if job.host == Host::GitLab {
        options.token =
            host::variable("CI_REPOSITORY_URL").and_then(|url| Token::split_from(&url).1);
    }
    of_repository(options, settings, console).await
}

/// Checks out the repository that `options` names.
pub(crate) async fn of_repository(
    mut options: Options,
    settings: &CheckoutSettings,
    console: &Console,
) -> Result<CheckedOut> {
    let job = host::job();
    settings.apply(&mut options);
    if let Some(job) = job.filter(|_| !settings.allow_fork_code) {
        fork::refuse_its_code(job, &options)?;
    }
    // Nothing in a CI job's workspace is someone's unsaved work.
    let workspace = job.and_then(|job| dunce::canonicalize(job.workspace.as_ref()?).ok());
    let directory = dunce::canonicalize(&options.directory).ok();
    options.force |= workspace.zip(directory).is_some_and(|(root, path)| path.starts_with(root));

    let (url, login) = Token::split_from(&options.url);
    let token = credentials::for_url(&url).and_then(|secret| Token::new(&url, &secret));
    options.token = token.or(options.token);
    // On a laptop git's credential helpers have the user's own login. On a CI runner they have
    // whatever other jobs left there.
    options.credential_helpers = job.is_none();

    let _lap = console.time("Checkout");
    console.begin_step("Checkout");
    let log = |event| {
        if let Some(line) = wording::line(event) {
            console.line(&line);
        }
    };
    let outcome = checkout(&options, log).await;
    console.end_step();
    if outcome.is_ok()
        && let Err(error) = trust_in_later_steps(&options.directory).await
    {
        console.warning(&format!("cannot make later steps trust the workspace: {error:#}"));
    }
    outcome.map_err(|error| wording::failure(error, login.or(options.token).is_some()))
}

/// Lets git in the later steps of a GitHub workflow use a checkout that belongs to another user.
async fn trust_in_later_steps(directory: &Path) -> anyhow::Result<()> {
    let Some(step) = host::step() else { return Ok(()) };
    let temporary = env::var_os("RUNNER_TEMP").map_or_else(env::temp_dir, PathBuf::from);
    let scratch = temporary.join(format!("gpu-test-git-{}", std::process::id()));
    let inherited = |name: &str| env::var_os(name);
    for (name, value) in gpu_test_git::trust_variables(directory, &scratch, inherited).await? {
        step.set_variable(&name, &value.to_string_lossy())?;
    }
    Ok(())
}
