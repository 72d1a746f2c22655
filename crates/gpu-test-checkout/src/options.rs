//! What to check out, and how.

use std::fmt;
use std::path::PathBuf;

use gpu_test_git::{Limits, Token};

/// What to check out, and how.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The repository's URL or path. Credentials in it override `token`, and are never stored.
    pub url: String,
    /// The work tree. It is created if missing. Its contents are replaced, but never the folder
    /// itself.
    pub directory: PathBuf,
    /// A branch, a tag, a commit or a ref such as `refs/pull/7/merge`. `None` is the default
    /// branch.
    pub reference: Option<String>,
    /// The full id of the commit to check out, even if `reference` has moved since a CI job began.
    /// The server is taken to have it, so a refusal is retried like any other failure.
    pub commit: Option<String>,
    /// How many commits of history to fetch. 0 is all, with every branch and tag. 1 by default.
    pub depth: u32,
    /// Which submodules to check out. None by default.
    pub submodules: Submodules,
    /// Whether to download the files kept in Git LFS. Otherwise they stay pointers.
    pub lfs: bool,
    /// Whether to discard unsaved work, and the repository's own config and hooks.
    pub force: bool,
    /// Credentials for one server.
    pub token: Option<Token>,
    /// Whether to ask the machine's credential helpers when there is no token. Off by default.
    pub credential_helpers: bool,
    /// How long and how often each transfer is tried.
    pub limits: Limits,
}

impl Options {
    /// Creates options that check out the latest commit of the default branch into `directory`.
    pub fn new(url: impl Into<String>, directory: impl Into<PathBuf>) -> Self {
        Self {
            url: url.into(),
            directory: directory.into(),
            reference: None,
            commit: None,
            depth: 1,
            submodules: Submodules::None,
            lfs: false,
            force: false,
            token: None,
            credential_helpers: false,
            limits: Limits::default(),
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("url", &Token::split_from(&self.url).0)
            .field("directory", &self.directory)
            .field("reference", &self.reference)
            .field("commit", &self.commit)
            .finish_non_exhaustive()
    }
}

/// Which submodules to check out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Submodules {
    /// No submodules. Their folders stay empty.
    None,
    /// Only the top repository's own submodules.
    Direct,
    /// All submodules, including nested ones.
    Recursive,
}
