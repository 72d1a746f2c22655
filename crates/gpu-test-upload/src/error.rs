//! What can go wrong with an artifact or a cache.

use std::io;
use std::path::{Path, PathBuf};

/// Why an artifact or a cache was not stored or fetched.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The service is not available in this environment, for the given reason. This is expected
    /// outside GitHub Actions.
    #[error("{0}")]
    Unavailable(String),
    /// A name, a key, a path or a pattern is wrong.
    #[error("`{text}` {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The wrong text, as it was given.
        text: String,
        /// What is wrong, phrased to follow the text in a sentence.
        problem: String,
    },
    /// These patterns or paths lead to no file.
    #[error("no file matches `{}`", .0.join("`, `"))]
    NoFiles(Vec<String>),
    /// Another artifact has this name.
    #[error("this workflow run already has an artifact named `{0}`")]
    NameTaken(String),
    /// The service refused a request, or never gave a usable answer.
    #[error("{request}: {problem}")]
    #[non_exhaustive]
    Service {
        /// The name of the request.
        request: &'static str,
        /// The HTTP status of the last reply, if that was a refusal.
        status: Option<u16>,
        /// The service's message, or the reason that no reply arrived.
        problem: String,
    },
    /// An archive is damaged, or has a member that would land outside its folder.
    #[error("the archive cannot be unpacked")]
    Archive(#[source] io::Error),
    /// A file could not be read or written.
    #[error("{}", .0.display())]
    File(PathBuf, #[source] io::Error),
    /// The HTTP client could not be built.
    #[error(transparent)]
    Client(#[from] gpu_test_http::Error),
}

impl Error {
    pub(crate) fn invalid(text: &str, problem: impl Into<String>) -> Self {
        Self::Invalid { text: text.into(), problem: problem.into() }
    }

    pub(crate) fn service(request: &'static str, problem: impl Into<String>) -> Self {
        Self::Service { request, status: None, problem: problem.into() }
    }

    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::File(path.into(), error)
    }

    pub(crate) fn in_member(name: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::Archive(io::Error::other(format!("`{}`: {error}", name.display())))
    }

    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Service { status: Some(409), .. })
    }
}
