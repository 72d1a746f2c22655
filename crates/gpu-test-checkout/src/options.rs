//! What to check out, and how.

use std::fmt;
use std::path::PathBuf;

use gpu_test_git::{Limits, Token};

/// What to check out, and how.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// A URL or a path. Credentials in it are used instead of `token`, and are stored nowhere.
    pub url: String,
    /// The work tree. It is created if need be, and never itself replaced.
    pub directory: PathBuf,
    /// A branch, a tag, a commit or a ref such as `refs/pull/7/merge`. The default branch if none.
    pub reference: Option<String>,
    /// The full id of a commit to take even if `reference` has moved on, as a CI job must.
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
    /// The latest commit of the default branch of `url`, into `directory`.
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
    /// Their folders stay empty.
    None,
    /// Those of the repository itself.
    Direct,
    /// Theirs too, at every depth.
    Recursive,
}
