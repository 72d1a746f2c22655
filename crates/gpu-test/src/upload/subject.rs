//! Which repository, commit and branch Codecov is to file a report under.

use gpu_test_ci::{Host, Job};
use gpu_test_git::Git;

/// Git in the current folder, which in a container belongs to another user.
pub(super) fn git(job: Option<&Job>) -> Git {
    let workspace = job.and_then(|job| job.workspace.as_ref());
    workspace.into_iter().fold(Git::new("."), Git::trust)
}

/// What is not known is `None`.
#[derive(Default)]
pub(super) struct Subject {
    pub(super) service: Option<&'static str>,
    pub(super) slug: Option<String>,
    pub(super) commit: Option<String>,
    pub(super) branch: Option<String>,
    pub(super) pull_request: Option<u64>,
    /// Whose fork the pull request comes from, if it does.
    pub(super) fork: Option<String>,
}

impl Subject {
    /// `tested` is the commit that the results name.
    pub(super) async fn find(job: Option<&Job>, tested: Option<&str>, git: &Git) -> Self {
        let head = git.text(["rev-parse", "--verify", "HEAD"]).await.ok();
        let tested = tested.or(head.as_deref());
        let mut subject = if let Some(job) = job.filter(|job| job.host != Host::Unknown) {
            Self::of_job(job, tested)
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
            subject.service = match (server, job.map(|job| &job.host)) {
                ("github.com", _) => Some("github"),
                ("gitlab.com", _) => Some("gitlab"),
                ("bitbucket.org", _) => Some("bitbucket"),
                (_, Some(Host::GitHub(_))) => Some("github_enterprise"),
                (_, Some(Host::GitLab)) => Some("gitlab_enterprise"),
                _ => None,
            };
            subject.slug = Some(slug.into());
        }
        subject
    }

    fn of_job(job: &Job, tested: Option<&str>) -> Self {
        let commit = tested.map(String::from).or_else(|| job.commit.clone());
        let is_the_events = job.commit.is_none() || commit == job.commit;
        // The commit of a privileged job is the base branch's.
        if let Some(request) = job.pull_request().filter(|it| !(it.privileged && is_the_events)) {
            let owner = request.head_repository.as_deref().and_then(|name| name.split('/').next());
            return Self {
                // The merge that was tested is on no branch, and Codecov would not find it.
                commit: request.head_sha.clone().or(commit),
                branch: request.head_branch.clone(),
                pull_request: request.number,
                fork: request.from_fork.then(|| owner.unwrap_or("fork").into()),
                ..Self::default()
            };
        }
        let branch = job.reference.as_deref().and_then(branch_of).filter(|_| is_the_events);
        Self { commit, branch: branch.map(String::from), ..Self::default() }
    }
}

/// A merge queue's `gh-readonly-queue/BRANCH/pr-7-…` stands for the branch.
fn branch_of(reference: &str) -> Option<&str> {
    let branch = reference.strip_prefix("refs/heads/")?;
    let queued = branch.strip_prefix("gh-readonly-queue/").and_then(|it| it.rsplit_once('/'));
    Some(queued.map_or(branch, |(base, _)| base))
}

/// Of a URL, or of git's `user@server:path`.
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
