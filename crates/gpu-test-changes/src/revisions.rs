//! The two sides of a comparison, and the names of revisions.

use gpu_test_git::is_commit_id;

/// What to compare with. "The server" is the remote `origin`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Base {
    /// The merge base with a revision, which is looked up in the clone and then on the server.
    Revision(String),
    /// As [`Self::Revision`], but if the head is already part of the revision, the changes are
    /// unknown.
    Target(String),
    /// Exactly this commit, even if it is not an ancestor of the head. Use it for a push's `before`.
    Exactly(String),
    /// The merge base with the default branch as the clone last saw it.
    DefaultBranch,
    /// The merge base with a branch as it is now on the server; `None` is the default branch.
    /// If the head is already part of that branch, the changes are unknown.
    ServerBranch(Option<String>),
    /// The base that gives only this pull request's own changes.
    PullRequest(PullRequest),
}

/// What is known of a pull request. The more fields are set, the less has to be fetched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PullRequest {
    /// The pull request's number on GitHub.
    pub number: Option<u64>,
    /// The branch that the pull request targets.
    pub base_branch: Option<String>,
    /// A commit of the target branch.
    pub base_sha: Option<String>,
    /// The pull request's last commit.
    pub head_sha: Option<String>,
    /// The number of changed files. A list from GitHub's API with another length is rejected.
    pub changed_files: Option<u64>,
    /// Whether the query's head is unrelated to the pull request, as under `pull_request_target`.
    /// Otherwise the head is the pull request's last commit, or a test merge of that commit.
    pub apart_from_head: bool,
}

/// The side of the comparison that has the changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Head {
    /// A revision, which is looked up in the clone and then on the server.
    Revision(String),
    /// The clone's `HEAD`. GitHub's API cannot see the clone, so it is given this commit instead.
    CheckedOut(Option<String>),
    /// `HEAD` with all uncommitted work, and the untracked files that are not ignored.
    WorkingTree,
}

impl Head {
    /// What git calls the head's commit.
    pub(crate) fn in_clone(&self) -> &str {
        if let Self::Revision(revision) = self { revision } else { "HEAD" }
    }

    /// A name of the head's commit that means something without the clone, if there is one.
    pub(crate) fn outside_clone(&self) -> Option<&str> {
        match self {
            Self::Revision(revision) | Self::CheckedOut(Some(revision)) => Some(revision),
            _ => None,
        }
    }
}

/// Abbreviates a full commit id for messages. Any other revision is returned as it is.
pub(crate) fn short(revision: &str) -> &str {
    if is_commit_id(revision) { &revision[..10] } else { revision }
}

/// The name that a revision has on the server: `main` for `origin/main`.
pub(crate) fn server_name(revision: &str) -> &str {
    let prefixes = ["refs/remotes/origin/", "remotes/origin/", "origin/", "refs/heads/"];
    prefixes.iter().find_map(|prefix| revision.strip_prefix(prefix)).unwrap_or(revision)
}
