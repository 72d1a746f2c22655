//! Why an upload to Codecov or FlagCICD failed.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Why an upload to Codecov or FlagCICD failed. It holds no token and no signed URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// A setting cannot be sent, for this reason.
    #[error("{0}")]
    Invalid(&'static str),
    /// A report cannot be read.
    #[error("cannot read {}", path.display())]
    #[non_exhaustive]
    Read {
        /// The report.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// The HTTP client could not be built.
    #[error(transparent)]
    Client(#[from] gpu_test_http::Error),
    /// A request got no whole reply.
    #[error("no reply from {host}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// The server's name and port.
        host: String,
        /// The transport error.
        cause: String,
    },
    /// The service did not accept a request.
    #[error("{host} answered {status}{}{said}", if said.is_empty() { "" } else { ": " })]
    #[non_exhaustive]
    Refused {
        /// The server's name and port.
        host: String,
        /// The HTTP status.
        status: u16,
        /// The start of the reply, on one line. It may be empty.
        said: String,
    },
    /// Codecov's storage did not take the report, with this HTTP status.
    #[error("Codecov's storage answered {0}")]
    NotStored(u16),
    /// GitHub gave no OIDC token, with this HTTP status.
    #[error("GitHub answered {0} when asked for an OIDC token")]
    NoIdentity(u16),
    /// A reply lacks this field, as when a login page answers in the service's place.
    #[error("the reply has no valid `{0}`")]
    Unexpected(&'static str),
    /// The deadline passed.
    #[error("not done within {0:?}")]
    Late(Duration),
}

impl ServiceError {
    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Read { path: path.into(), source }
    }
}
