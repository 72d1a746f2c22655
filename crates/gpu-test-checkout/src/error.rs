//! Why a checkout fails.

use std::io;
use std::path::{Path, PathBuf};

/// Why a checkout failed. No message holds credentials.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields hold")]
pub enum Error {
    /// The options ask for something that makes no sense, or that would do harm.
    #[error("{reason}")]
    #[non_exhaustive]
    Invalid { reason: String },
    /// The checkout would discard `work` that exists nowhere else, listed as one line for each
    /// kind. The directory was not changed.
    #[error("checking out into {} would discard\n{}", directory.display(), work.join("\n"))]
    #[non_exhaustive]
    Unsaved { directory: PathBuf, work: Vec<String> },
    /// The repository has no such branch, tag or commit.
    #[error("ref `{reference}` was not found in {url}")]
    #[non_exhaustive]
    UnknownRef { reference: String, url: String },
    /// LFS files were requested, but git-lfs is not installed.
    #[error("git-lfs is not installed, or is not on PATH")]
    NoLfs,
    /// The commit has a file or a submodule that cannot be written safely or completely.
    #[error("{reason}")]
    #[non_exhaustive]
    Unsound { reason: String },
    /// The submodule at `path`, relative to the top repository, could not be checked out.
    #[error("cannot check out submodule `{}` from {url}", path.display())]
    #[non_exhaustive]
    Submodule { path: PathBuf, url: String, source: Box<Error> },
    /// A file could not be written or removed.
    #[error("cannot change {}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, source: io::Error },
    /// Git failed.
    #[error(transparent)]
    Git(#[from] gpu_test_git::Error),
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io { path: path.into(), source })
    }
}
