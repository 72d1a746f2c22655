//! Which repository, commit and branch Codecov is to file a report under.

use gpu_test_ci::{Host, Job, PullRequest};

use crate::{host, repository};

/// A field is `None` if neither the CI job nor git tells it.
#[derive(Default)]
pub(super) struct Target {
    pub(super) service: Option<&'static str>,
    pub(super) slug: Option<String>,
    pub(super) commit: Option<String>,
    pub(super) branch: Option<String>,
    pub(super) pull_request: Option<u64>,
    /// The owner of the fork that the pull request comes from, if it comes from one.
    pub(super) fork_owner: Option<String>,
}

impl Target {
    /// `tested` is the commit that the results name.
    pub(super) async fn find(tested: Option<&str>) -> Self {
        let job = host::job();
        let git = repository::git();
        let head = repository::head().await;
        let tested = tested.or(head.as_deref());
        let mut target = if let Some(job) = job.filter(|job| job.host != Host::Unknown) {
            Self::of_job(job, tested).await
        } else {
            let branch = git.text(["symbolic-ref", "--short", "HEAD"]).await.ok();
            let branch = branch.filter(|_| tested == head.as_deref());
            Self { commit: tested.map(String::from), branch, ..Self::default() }
        };
        let url = match job.and_then(|job| job.clone_url.clone()) {
            None => git.text(["config", "--get", "remote.origin.url"]).await.ok(),
            known => known,
        };
        if let Some((server, slug)) = url.as_deref().and_then(server_and_path) {
            target.service = match (server, job.map(|job| &job.host)) {
                ("github.com", _) => Some("github"),
                ("gitlab.com", _) => Some("gitlab"),
                ("bitbucket.org", _) => Some("bitbucket"),
                (_, Some(Host::GitHub(_))) => Some("github_enterprise"),
                (_, Some(Host::GitLab)) => Some("gitlab_enterprise"),
                _ => None,
            };
            target.slug = Some(slug.into());
        }
        target
    }

    async fn of_job(job: &Job, tested: Option<&str>) -> Self {
        let commit = tested.map(String::from).or_else(|| job.commit.clone());
        let is_event_commit = job.commit.is_none() || commit == job.commit;
        // Under `pull_request_target`, the event's commit belongs to the default branch.
        if let Some(request) =
            job.pull_request().filter(|request| !(request.privileged && is_event_commit))
            && (is_event_commit || belongs_to(request, tested).await)
        {
            let owner = request.head_repository.as_deref().and_then(|name| name.split('/').next());
            return Self {
                // The merge that was tested is on no branch, and Codecov would not find it.
                commit: request.head_sha.clone().or(commit),
                branch: request.head_branch.clone(),
                pull_request: request.number,
                fork_owner: if request.from_fork {
                    Some(owner.unwrap_or("fork").into())
                } else {
                    None
                },
                ..Self::default()
            };
        }
        let branch = job.reference.as_deref().and_then(branch_of).filter(|_| is_event_commit);
        Self { commit, branch: branch.map(String::from), ..Self::default() }
    }
}

/// Whether `tested` is the pull request's head or a merge of it. The job may have checked out any ref.
async fn belongs_to(request: &PullRequest, tested: Option<&str>) -> bool {
    let Some((head, tested)) = request.head_sha.as_deref().zip(tested) else { return true };
    tested == head
        || request.merge_sha.as_deref() == Some(tested)
        || repository::is_merge_of(tested, head).await
}

/// A merge queue's `gh-readonly-queue/BRANCH/pr-7-…` stands for the branch.
fn branch_of(reference: &str) -> Option<&str> {
    let branch = reference.strip_prefix("refs/heads/")?;
    let queued = branch.strip_prefix("gh-readonly-queue/").and_then(|rest| rest.rsplit_once('/'));
    Some(queued.map_or(branch, |(base, _)| base))
}

/// Splits a URL, or git's `user@server:path`, into the server and the repository's path.
fn server_and_path(url: &str) -> Option<(&str, &str)> {
    let (authority, path) = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_once(':')?,
    };
    let server = authority.rsplit('@').next()?.split(':').next()?;
    let path = path.trim_matches('/');
    Some((server, path.strip_suffix(".git").unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_known_by_any_form_of_its_url() {
        for url in [
            "https://git.example/acme/demo",
            "https://user:word@git.example:8443/acme/demo.git/",
            "ssh://git@git.example:22/acme/demo.git",
            "git@git.example:acme/demo.git",
        ] {
            assert_eq!(server_and_path(url), Some(("git.example", "acme/demo")), "{url}");
        }
        assert_eq!(server_and_path("/srv/git/demo"), None);
    }
}
