//! Finds the files and the lines that the branch, push or pull request under test has changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_changes::{Base, Changes, GitHub, Head, Query};
use gpu_test_ci::Job;
use gpu_test_git::{Git, Limits, Token};

use super::{Push, comparison};
use crate::console::Console;
use crate::host::{self, credentials};

/// The files that differ between `head` and its merge base with `base`. The CI event supplies
/// whichever of the two is not given.
pub(crate) async fn files(base: Option<&str>, head: Option<&str>, console: &Console) -> Changes {
    let (base, head) = match comparison::choose(base, head, host::job()) {
        Ok(sides) => sides,
        Err(reason) => return Changes::Unknown(reason),
    };
    Box::pin(query(base, head).await.ask(|note| console.notice(note))).await
}

/// Fails if the job has checked out something other than its event's commit, as with the input `ref`.
/// The event's changes then say nothing about the code that is tested.
pub(crate) async fn check_event_is_tested(base: Option<&str>) -> Result<(), String> {
    let job = host::job().filter(|job| !comparison::overrides_event(base, job));
    let Some(job) = job else { return Ok(()) };
    let Some((commit, head)) = job.commit.as_deref().zip(super::head().await) else {
        return Ok(());
    };
    // A pull request is tested as it is, or as a merge, which may be made again for each job.
    let is_of_pull = match job.pull_request().map(|pull| pull.head_sha.as_deref()) {
        Some(Some(pulled)) => head == pulled || super::is_merge_of(&head, pulled).await,
        Some(None) => true,
        None => false,
    };
    if is_of_pull || head.starts_with(commit) {
        return Ok(());
    }
    Err(format!("the checkout is of {head:.7}, and not of this event's commit {commit:.7}"))
}

/// The commit that [`files`] compares with, or why that is not known.
pub(crate) async fn base_commit(base: Option<&str>, console: &Console) -> Result<String, String> {
    let (base, head) = comparison::choose(base, None, host::job())?;
    let query = Query::new(git_for_fetching().await, base, head);
    Box::pin(query.base_commit(|note| console.notice(note))).await
}

/// The files that differ between `commit` and the pushed commit.
pub(crate) async fn files_since(commit: &str, push: &Push, console: &Console) -> Changes {
    let query = query(Base::Exactly(commit.into()), push.head()).await;
    Box::pin(query.ask(|note| console.notice(note))).await
}

/// The pushed commit and its recent first parents, from the newest, or why they are not known.
pub(crate) async fn first_parents(push: &Push, console: &Console) -> Result<Vec<String>, String> {
    let query = query(Base::DefaultBranch, push.head()).await;
    Box::pin(query.first_parents(|note| console.notice(note))).await
}

/// The added and modified lines of the files that match `glob`, or why they are not known.
pub(crate) async fn lines(
    base: Option<&str>,
    glob: &str,
    console: &Console,
) -> Result<BTreeMap<PathBuf, Vec<u32>>, String> {
    // These lines skip nothing, so a push is judged by its own, whether or not the one before it passed.
    let push = host::job().and_then(|job| Push::of(job, base)).filter(|push| !push.has_named_base);
    let (base, head) = match push.and_then(|push| Some((push.head(), push.before?))) {
        Some((head, before)) => (Base::Exactly(before), head),
        None => comparison::choose(base, None, host::job())?,
    };
    let query = Query::new(git_for_fetching().await, base, head);
    Box::pin(query.lines(glob, |note| console.notice(note))).await
}

/// A query that on GitHub can also use the API.
async fn query(base: Base, head: Head) -> Query {
    let mut query = Query::new(git_for_fetching().await, base, head);
    query.github = host::job().and_then(Job::github).map(|repository| {
        GitHub::new(&repository.api_url, &repository.name, credentials::github().as_deref())
    });
    query
}

/// Git with the token and the limits for fetching the history that a shallow clone lacks.
async fn git_for_fetching() -> Git {
    // Running every test is always possible, so this gives up much sooner than a checkout does.
    let mut limits = Limits::default();
    limits.attempts = 3;
    limits.stall = Duration::from_secs(30);
    limits.deadline = Duration::from_mins(3);
    let git = super::git().limits(limits);
    let mut url = host::job().and_then(|job| job.clone_url.clone());
    if url.is_none() && credentials::github().is_some() {
        url = git.text(["config", "--get", "remote.origin.url"]).await.ok();
    }
    match url.and_then(|url| Token::new(&url, &credentials::for_url(&url)?)) {
        Some(token) => git.token(token),
        None => git,
    }
}
