//! What a CI job was started for, in the same words on every host.

mod github;
mod others;
mod run;

use std::path::PathBuf;

pub use self::run::Run;

/// The CI job that this program runs in. What the host does not say is `None`.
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
    /// How the job is known on its host.
    pub run: Run,
}

/// A CI system.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Host {
    /// GitHub Actions, with the repository unless a variable that locates it is missing.
    GitHub(Option<GitHubRepository>),
    /// GitLab CI.
    GitLab,
    /// Azure Pipelines.
    Azure,
    /// Buildkite.
    Buildkite,
    /// Jenkins.
    Jenkins,
    /// Some other system, known only by setting `CI`.
    Unknown,
}

/// A repository on github.com or on GitHub Enterprise Server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GitHubRepository {
    /// Such as `https://github.com`, with no `/` at the end.
    pub server_url: String,
    /// Such as `https://api.github.com`, with no `/` at the end.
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
        /// The branch's previous tip. A new branch has none, and some hosts never say.
        before: Option<String>,
    },
    /// A push of a tag.
    Tag,
    /// A group in GitHub's merge queue.
    #[non_exhaustive]
    MergeGroup {
        /// The commit that the group is to be merged onto.
        base_sha: String,
        /// The result of that merge.
        head_sha: String,
    },
    /// An event whose meaning is all in its payload, when that is missing or damaged.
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
    /// Its number.
    pub number: Option<u64>,
    /// The branch that it is to be merged into, without `refs/heads/`.
    pub base_branch: Option<String>,
    /// A commit of that branch; not always its tip.
    pub base_sha: Option<String>,
    /// The branch that it comes from, without `refs/heads/`.
    pub head_branch: Option<String>,
    /// Its own last commit.
    pub head_sha: Option<String>,
    /// The commit in which the host tried merging it.
    pub merge_sha: Option<String>,
    /// On GitHub, `owner/name` of the repository that it comes from.
    pub head_repository: Option<String>,
    /// How many files it changes.
    pub changed_files: Option<u64>,
    /// Whether it is known to be a draft.
    pub draft: bool,
    /// Whether it comes from another repository. On GitHub, also when the payload does not say.
    pub from_fork: bool,
    /// Whether the job holds the base repository's secrets whoever wrote the pull request, as
    /// under `pull_request_target` and `workflow_run`. [`Job::commit`] is then not part of it.
    pub privileged: bool,
}

impl Job {
    /// Recognises the job from environment variables, which `variable` looks up, and from
    /// GitHub's event payload. Outside CI there is none.
    ///
    /// ```
    /// use gpu_test_ci::{Host, Job};
    ///
    /// assert!(Job::detect(|_| None).is_none());
    /// let job = Job::detect(|name| (name == "CI").then(|| "true".into()));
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
        } else if variables.text("JENKINS_URL").is_some() && variables.text("BUILD_ID").is_some() {
            // People set `JENKINS_URL` alone on laptops, for Jenkins's command-line client.
            others::jenkins(&variables)
        } else {
            let value = variables.text("CI")?.to_ascii_lowercase();
            (!["0", "false", "no", "off"].contains(&value.as_str())).then(others::unknown)?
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

    /// The pull request, if one started the job.
    pub fn pull_request(&self) -> Option<&PullRequest> {
        match &self.event {
            Event::PullRequest(pull_request) => Some(pull_request),
            _ => None,
        }
    }
}

/// Hosts leave a variable empty as often as they leave it out.
struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|value| !value.is_empty())
    }

    fn is_true(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    fn commit(&self, name: &str) -> Option<String> {
        commit_id(&self.text(name)?)
    }

    fn branch(&self, name: &str) -> Option<String> {
        let value = self.text(name)?;
        Some(value.strip_prefix("refs/heads/").unwrap_or(&value).into())
    }
}

/// Hosts write "no commit" as zeros, and Buildkite sometimes writes `HEAD`.
fn commit_id(text: &str) -> Option<String> {
    let is_id = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && text.bytes().any(|byte| byte != b'0')).then(|| text.to_ascii_lowercase())
}

fn without_credentials(url: &str) -> String {
    let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
        return url.into();
    };
    let authority = rest.split('/').next().unwrap_or(rest);
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}
