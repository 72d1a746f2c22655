//! The progress events of a checkout.

use std::path::PathBuf;

use gpu_test_git::Retry;

/// A step of a checkout. `submodule` is a path relative to the top repository, or `None` for the
/// top repository itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields hold")]
pub enum Event {
    /// Work on the repository at `url` begins. The URL holds no credentials.
    #[non_exhaustive]
    Fetching { submodule: Option<PathBuf>, url: String },
    /// A transfer failed, and will be tried again.
    #[non_exhaustive]
    Retrying { submodule: Option<PathBuf>, retry: Retry },
    /// The existing clone is damaged or cannot be reused, so everything is fetched again.
    #[non_exhaustive]
    StartingAfresh { submodule: Option<PathBuf>, reason: String },
    /// The files of `commit` are in place.
    #[non_exhaustive]
    Arrived { submodule: Option<PathBuf>, commit: String },
}
