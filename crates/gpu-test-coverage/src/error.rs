//! The crate's errors.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Why nothing was combined or reported.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// coverage.py's configuration is wrong.
    #[error("{0}")]
    Settings(Problem),
    /// An input does not exist, or the data that was to be added to cannot be read.
    #[error("cannot use {0}")]
    Input(Problem),
    /// There was no fragment, or none that could be used.
    #[error("there is no {}coverage data in {}", if skipped.is_empty() { "" } else { "usable " }, listed(searched))]
    #[non_exhaustive]
    NoData {
        /// The files and file name patterns that were searched.
        searched: Vec<PathBuf>,
        /// The fragments that were found but could not be used.
        skipped: Vec<Problem>,
    },
    /// The interpreter cannot import coverage.py, or one that is recent enough.
    #[error("{} has no coverage.py 5 or later", .0.display())]
    NotInstalled(PathBuf),
    /// The data names a source file that does not exist here. Holds coverage.py's message.
    #[error("coverage.py cannot report: {0}")]
    NoSource(String),
    /// coverage.py refused or failed in another way.
    #[error("coverage.py cannot report: {0}")]
    Report(String),
    /// A file or process operation failed.
    #[error("cannot {action} {}", path.display())]
    #[non_exhaustive]
    Io {
        /// A verb, such as `write`.
        action: &'static str,
        /// The file, folder or program that the action was applied to.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }
}

fn listed(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>().join(", ")
}

/// What is wrong with one file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {reason}", path.display())]
#[non_exhaustive]
pub struct Problem {
    /// The file.
    pub path: PathBuf,
    /// What is wrong, phrased to follow the file's name and a colon.
    pub reason: String,
}

impl Problem {
    pub(crate) fn new(path: &Path, reason: impl fmt::Display) -> Self {
        Self { path: path.into(), reason: reason.to_string() }
    }
}
