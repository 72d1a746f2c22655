//! What to compare with what, for each kind of CI event and for a laptop.

use gpu_test_changes::{Base, Head, PullRequest};
use gpu_test_ci::{Event, Host, Job};

/// Chooses the two sides from `--base`, `--head` and the CI job. The error says why there are none.
pub(super) fn choose(
    base: Option<&str>,
    head: Option<&str>,
    job: Option<&Job>,
) -> Result<(Base, Head), String> {
    // `--base "$GITHUB_BASE_REF"` is empty on a push.
    let base = base.filter(|base| !base.is_empty());
    let head = head.filter(|head| !head.is_empty()).map(|head| Head::Revision(head.into()));
    let named = |base: &str| Base::Revision(base.into());
    match (base, head, job) {
        (base, head, None) => {
            Ok((base.map_or(Base::DefaultBranch, named), head.unwrap_or(Head::WorkingTree)))
        }
        (Some(base), Some(head), _) => Ok((named(base), head)),
        // The event's base commit fits only the event's own commit, so its branch is used instead.
        (None, Some(head), Some(job)) => Ok((branch_of_event(job), head)),
        // On `main` itself, a job that always passes `--base main` would never see a change.
        (Some(base), None, Some(job)) if !is_on(job, base) => Ok((named(base), tested(job)?)),
        (_, None, Some(job)) => of_event(job),
    }
}

fn of_event(job: &Job) -> Result<(Base, Head), String> {
    let base = match &job.event {
        Event::PullRequest(event) => {
            let mut pull = PullRequest::default();
            pull.number = event.number;
            pull.base_branch.clone_from(&event.base_branch);
            pull.base_sha.clone_from(&event.base_sha);
            pull.head_sha.clone_from(&event.head_sha);
            pull.changed_files = event.changed_files;
            pull.apart_from_head = event.privileged;
            Base::PullRequest(pull)
        }
        Event::MergeGroup { base_sha, head_sha, .. } => {
            return Ok((Base::Exactly(base_sha.clone()), Head::Revision(head_sha.clone())));
        }
        Event::Push { before: Some(before), .. } => Base::Exactly(before.clone()),
        Event::Push { .. }
            if job.default_branch.as_ref().is_some_and(|branch| is_on(job, branch)) =>
        {
            return Err("this push to the default branch names no earlier commit".into());
        }
        Event::Push { .. } => Base::ServerBranch(job.default_branch.clone()),
        Event::Tag => return Err("a tag has no base to compare with".into()),
        Event::Unreadable { name, problem, .. } => {
            return Err(format!("the payload of the {name} event is of no use: {problem}"));
        }
        Event::Other(name) if job.host != Host::Unknown => {
            return Err(format!("the event `{name}` has no base to compare with"));
        }
        _ => return Err("this CI system is not recognised, and no `--base` was given".into()),
    };
    Ok((base, job.commit.clone().map_or(Head::CheckedOut(None), Head::Revision)))
}

fn branch_of_event(job: &Job) -> Base {
    let target = job.pull_request().and_then(|pull| pull.base_branch.clone());
    Base::ServerBranch(target.or_else(|| job.default_branch.clone()))
}

/// The commit that `--base` is compared with in CI. The working tree is not used, since earlier steps
/// may have left files in it.
fn tested(job: &Job) -> Result<Head, String> {
    match job.pull_request().filter(|pull| pull.privileged) {
        Some(pull) => (pull.head_sha.clone().map(Head::Revision))
            .ok_or_else(|| "the pull request's last commit is not known".into()),
        None => Ok(Head::CheckedOut(job.commit.clone())),
    }
}

/// Whether `revision` is a name for the branch that the job runs on.
fn is_on(job: &Job, revision: &str) -> bool {
    let Some(branch) = job.reference.as_ref().and_then(|name| name.strip_prefix("refs/heads/"))
    else {
        return false;
    };
    let prefixes = ["", "origin/", "refs/heads/", "refs/remotes/origin/"];
    revision.strip_suffix(branch).is_some_and(|prefix| prefixes.contains(&prefix))
}
