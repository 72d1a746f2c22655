//! What to compare with what, for each kind of CI event and for a laptop.

use gpu_test_changes::{Base, Head, PullRequest};
use gpu_test_ci::{Event, Host, Job};

/// A push to a branch, for which the history may know a better commit to compare with.
pub(crate) struct Push {
    /// The pushed commit, if the host names it.
    pub(crate) commit: Option<String>,
    pub(crate) before: Option<String>,
    /// Whether the push is by default compared with `before`, and so takes the branch's earlier
    /// commits on trust.
    pub(crate) trusts_before: bool,
    /// Whether `--base` overrides the event.
    pub(crate) has_named_base: bool,
}

impl Push {
    /// Returns `None` for any other event. `base` is `--base`.
    pub(crate) fn of(job: &Job, base: Option<&str>) -> Option<Self> {
        let Event::Push { before, before_passed, .. } = &job.event else { return None };
        // On CircleCI a nightly job looks like a push, and a recent pass must not make it skip all.
        if job.merge_queue_target().is_some() || job.host == Host::CircleCi {
            return None;
        }
        Some(Self {
            commit: job.commit.clone(),
            before: before.clone(),
            trusts_before: *before_passed || is_on_default_branch(job),
            has_named_base: overrides_event(base, job),
        })
    }

    pub(super) fn head(&self) -> Head {
        self.commit.clone().map_or(Head::CheckedOut(None), Head::Revision)
    }
}

/// Whether `--base` takes the place of the event's own base.
pub(super) fn overrides_event(base: Option<&str>, job: &Job) -> bool {
    base.is_some_and(|base| !base.is_empty() && !is_on(job, base))
}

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
        (Some(base), None, Some(job)) if !is_on(job, base) => {
            Ok((Base::Target(base.into()), tested(job)?))
        }
        (_, None, Some(job)) => of_event(job),
    }
}

fn of_event(job: &Job) -> Result<(Base, Head), String> {
    let head = match &job.event {
        Event::MergeGroup { head_sha, .. } => Head::Revision(head_sha.clone()),
        _ => job.commit.clone().map_or(Head::CheckedOut(None), Head::Revision),
    };
    // An entry's check can merge the entries ahead of it too, whether or not those have passed.
    if let Some(target) = job.merge_queue_target() {
        return Ok((Base::ServerBranch(Some(target.into())), head));
    }
    let base = match &job.event {
        Event::PullRequest(event) if event.in_merge_train => {
            return Err("the merge train names no target branch".into());
        }
        // Its target is not named. The job tests the branch as it is, and so is like one for a push.
        Event::PullRequest(_) if job.host == Host::CircleCi => Base::ServerBranch(None),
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
        Event::MergeGroup { .. } => return Err("the merge group names no target branch".into()),
        Event::Push { before: Some(before), before_passed, .. }
            if *before_passed || is_on_default_branch(job) =>
        {
            Base::Exactly(before.clone())
        }
        Event::Push { .. } if is_on_default_branch(job) => {
            return Err("this push to the default branch names no earlier commit".into());
        }
        // The previous tip will not do: its run may have failed, or been cancelled by this push.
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
    Ok((base, head))
}

fn branch_of_event(job: &Job) -> Base {
    let target = job.merge_queue_target().or_else(|| job.pull_request()?.base_branch.as_deref());
    Base::ServerBranch(target.or(job.default_branch.as_deref()).map(String::from))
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

fn is_on_default_branch(job: &Job) -> bool {
    match (&job.default_branch, &job.host) {
        (Some(branch), _) => is_on(job, branch),
        // GitHub always names the branch, but an event that was written for `act` may not.
        (None, Host::GitHub(_)) => is_on(job, "main") || is_on(job, "master"),
        (None, _) => false,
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
