//! Detects the CI job, and describes it in the same terms on every host.

mod github;
mod others;
mod run;
mod variables;

use std::path::PathBuf;

pub use self::run::Run;
use self::variables::Variables;

/// The CI job that this program runs in. A field is `None` if the host does not provide it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// The CI system.
    pub host: Host,
    /// The folder that the host set aside for this job's clone.
    pub workspace: Option<PathBuf>,
    /// Where the repository is cloned from, without credentials.
    pub clone_url: Option<String>,
    /// The full name of the ref to test, such as `refs/heads/main` or `refs/pull/7/merge`.
    pub reference: Option<String>,
    /// The full id of the commit to test.
    pub commit: Option<String>,
    /// The repository's default branch, without `refs/heads/`.
    pub default_branch: Option<String>,
    /// What started the job.
    pub event: Event,
    /// The names and the URL of the job's run.
    pub run: Run,
}

/// A CI system.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// GitHub Actions, with the repository if its variables are set.
    GitHub(Option<GitHubRepository>),
    /// GitLab CI.
    GitLab,
    /// Azure Pipelines.
    Azure,
    /// Buildkite.
    Buildkite,
    /// Jenkins.
    Jenkins,
    /// CircleCI.
    CircleCi,
    /// Some other system, which sets only the variable `CI`.
    Unknown,
}

/// A repository on github.com or on GitHub Enterprise Server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GitHubRepository {
    /// The server's URL, such as `https://github.com`, with no `/` at the end.
    pub server_url: String,
    /// The API's URL, such as `https://api.github.com`, with no `/` at the end.
    pub api_url: String,
    /// `owner/name`.
    pub name: String,
}

/// What started a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A pull request, or GitLab's merge request.
    PullRequest(PullRequest),
    /// A push to a branch.
    #[non_exhaustive]
    Push {
        /// The branch's previous tip. `None` for a new branch, or if the host does not give it.
        before: Option<String>,
        /// Whether `before` is instead the last commit whose build passed, as on Jenkins.
        before_passed: bool,
    },
    /// A push of a tag.
    Tag,
    /// A group in GitHub's merge queue.
    #[non_exhaustive]
    MergeGroup {
        /// The commit that the group is to be merged onto. That may be an earlier entry of the
        /// queue, which has not passed yet.
        base_sha: String,
        /// The result of that merge.
        head_sha: String,
        /// The branch that the queue merges into, without `refs/heads/`.
        base_branch: Option<String>,
    },
    /// An event that cannot be understood, because its payload is missing or damaged.
    #[non_exhaustive]
    Unreadable {
        /// The host's name for the event.
        name: String,
        /// What is wrong with the payload.
        problem: String,
    },
    /// Anything else, by name: `schedule`, `workflow_dispatch`, `branch deletion`.
    Other(String),
}

/// The pull request that a job was started for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PullRequest {
    /// The pull request's number.
    pub number: Option<u64>,
    /// The target branch, without `refs/heads/`.
    pub base_branch: Option<String>,
    /// A commit of the target branch, not always its tip.
    pub base_sha: Option<String>,
    /// The source branch, without `refs/heads/`.
    pub head_branch: Option<String>,
    /// The last commit of the source branch.
    pub head_sha: Option<String>,
    /// The host's test merge of the pull request.
    pub merge_sha: Option<String>,
    /// On GitHub and CircleCI, `owner/name` of the source repository.
    pub head_repository: Option<String>,
    /// The number of changed files.
    pub changed_files: Option<u64>,
    /// Whether the pull request is known to be a draft.
    pub draft: bool,
    /// Whether the job tests the pull request in GitLab's merge train, on top of those ahead of it.
    pub in_merge_train: bool,
    /// Whether the source is another repository. On GitHub, also true if the payload does not say.
    pub from_fork: bool,
    /// Whether the job holds the base repository's secrets whoever wrote the pull request, as
    /// under `pull_request_target` and `workflow_run`. [`Job::commit`] is then not part of the pull
    /// request.
    pub privileged: bool,
}

impl Job {
    /// Detects the job from environment variables, which `variable` looks up, and from GitHub's
    /// event payload. Returns `None` outside CI.
    ///
    /// ```
    /// use gpu_test_ci::{Host, Job};
    ///
    /// assert!(Job::detect(|_| None).is_none());
    /// let job = Job::detect(|name| if name == "CI" { Some("true".into()) } else { None });
    /// assert_eq!(job.map(|job| job.host), Some(Host::Unknown));
    /// ```
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let variables = Variables(&variable);
        let job = if variables.is_true("GITHUB_ACTIONS") {
            github::job(&variables)
        } else if variables.is_true("GITLAB_CI") {
            others::gitlab(&variables)
        } else if variables.is_true("TF_BUILD") {
            others::azure(&variables)
        } else if variables.is_true("BUILDKITE") {
            others::buildkite(&variables)
        } else if variables.is_true("CIRCLECI") {
            others::circleci(&variables)
        } else if variables.text("JENKINS_URL").is_some() && variables.text("BUILD_ID").is_some() {
            // People set `JENKINS_URL` alone on laptops, for Jenkins's command-line client.
            others::jenkins(&variables)
        } else {
            let value = variables.text("CI")?.to_ascii_lowercase();
            if ["0", "false", "no", "off"].contains(&value.as_str()) {
                return None;
            }
            others::unknown()
        };
        Some(Self { clone_url: job.clone_url.as_deref().map(without_credentials), ..job })
    }

    /// The repository, if the host is GitHub Actions.
    pub fn github(&self) -> Option<&GitHubRepository> {
        match &self.host {
            Host::GitHub(repository) => repository.as_ref(),
            _ => None,
        }
    }

    /// The branch that a merge queue or a merge train merges into, if the job tests an entry of one.
    pub fn merge_queue_target(&self) -> Option<&str> {
        match &self.event {
            Event::MergeGroup { base_branch: Some(branch), .. } => Some(branch),
            Event::PullRequest(pull) if pull.in_merge_train => pull.base_branch.as_deref(),
            // To any other host, an entry of GitHub's queue is a push to a branch of this name.
            _ => {
                let entry =
                    self.reference.as_ref()?.strip_prefix("refs/heads/gh-readonly-queue/")?;
                entry.rsplit_once('/').map(|(branch, _)| branch)
            }
        }
    }

    /// The pull request, if one started the job.
    pub fn pull_request(&self) -> Option<&PullRequest> {
        match &self.event {
            Event::PullRequest(pull_request) => Some(pull_request),
            _ => None,
        }
    }
}

impl Event {
    /// A push to a branch whose previous tip was `before`.
    fn push(before: Option<String>) -> Self {
        Self::Push { before, before_passed: false }
    }
}

fn without_credentials(url: &str) -> String {
    let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
        return url.into();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}
