//! What uploads to Codecov and FlagCICD share: an address, credentials, a deadline and errors.

mod error;
mod session;

use std::fmt;
use std::str::FromStr;

use reqwest::Url;

pub use self::error::ServiceError;
pub(crate) use self::session::{DEADLINE, Session};

/// Where a service is: an HTTP or HTTPS URL without credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(pub(crate) Url);

impl Address {
    /// The URL without the `/` that parsing puts after a bare host.
    pub(crate) fn base(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }
}

impl FromStr for Address {
    type Err = ServiceError;

    fn from_str(text: &str) -> Result<Self, ServiceError> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(ServiceError::Invalid("expected an http:// or https:// URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(ServiceError::Invalid("the URL must not hold a user name or password"));
        }
        Ok(Self(url))
    }
}

/// A token or other credential. It cannot be printed, and is masked in replies that errors quote.
#[derive(Clone)]
pub struct Secret(pub(crate) String);

impl Secret {
    /// Wraps `text`, less any white space that `echo` or a paste left around it.
    pub fn new(text: &str) -> Self {
        Self(text.trim().into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
