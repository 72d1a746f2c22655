//! Files kept between jobs in the GitHub Actions cache, through either version of its protocol.
//!
//! The archives are this crate's own, so `actions/cache` neither finds nor disturbs them.

mod archive;
mod entry;
mod v1;
mod v2;

use std::fmt;
use std::time::Duration;

pub use self::entry::{Entry, hash_files};
use crate::actions::{Cancellable, Connection, SignedUrl, in_background};
use crate::error::Error;

/// A stored entry that matches a search.
struct Found {
    key: String,
    url: SignedUrl,
}

/// The result of restoring an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restored {
    /// The entry's own key was restored, so there is no need to save it.
    Exact,
    /// This other key was restored: the newest with the same prefix.
    Older(String),
    /// Nothing was found, and no file was touched.
    Miss,
}

/// The result of saving an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Saved {
    /// An archive of this many bytes is stored.
    Stored(u64),
    /// Another job has saved this key, or is doing so. An entry never changes.
    Taken,
}

/// The cache service of the current job.
pub struct Caches {
    connection: Connection,
    protocol: Protocol,
    /// The value of `ACTIONS_CACHE_MODE`, which may forbid reading or writing.
    mode: String,
}

enum Protocol {
    V1,
    V2,
}

impl Caches {
    /// Finds the service from the variables that GitHub gives an Action, which `variable` looks up.
    /// Returns [`Error::Unavailable`] if they are missing.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let (protocol, url_name) = match variable("ACTIONS_CACHE_SERVICE_V2").as_deref() {
            None | Some("") => (Protocol::V1, "ACTIONS_CACHE_URL"),
            Some(_) => (Protocol::V2, "ACTIONS_RESULTS_URL"),
        };
        let connection = Connection::detect(&variable, url_name)?;
        let mode = variable("ACTIONS_CACHE_MODE").unwrap_or_default().trim().to_lowercase();
        Ok(Self { connection, protocol, mode })
    }

    /// Sets how long a request may make no progress before it is retried. The default is a minute.
    #[must_use]
    pub fn stall_limit(mut self, limit: Duration) -> Self {
        self.connection.stall_limit = limit;
        self
    }

    /// Retries a request that fails as [`crate::artifact::Artifacts`] does, and not just for a few seconds.
    #[doc(hidden)]
    #[must_use]
    pub fn waiting_out_outages(mut self) -> Self {
        self.connection.waits_out_outages = true;
        self
    }

    /// Adds the stored files to the entry's paths, replacing those of the same name. After an error
    /// the files are as they were. Nothing is ever written outside the paths.
    pub async fn restore(&self, entry: &Entry) -> Result<Restored, Error> {
        self.refuse_in_modes(["none", "write-only"])?;
        let found = match self.protocol {
            Protocol::V1 => v1::find(&self.connection, entry).await?,
            Protocol::V2 => v2::find(&self.connection, entry).await?,
        };
        let Some(Found { key, url }) = found else { return Ok(Restored::Miss) };
        let file = self.connection.download(&url).await?;
        let copy = entry.clone();
        in_background(move |cancel| archive::unpack(Cancellable(file, cancel), &copy)).await?;
        // act keeps keys in lower case.
        let is_exact = key.to_lowercase() == entry.key().to_lowercase();
        Ok(if is_exact { Restored::Exact } else { Restored::Older(key) })
    }

    /// Stores the files at the entry's paths. Returns [`Error::NoFiles`] if there are none.
    pub async fn save(&self, entry: &Entry) -> Result<Saved, Error> {
        self.refuse_in_modes(["none", "read"])?;
        // Entries cannot be replaced, so saving an empty one would block its key for good.
        if !archive::has_content(entry) {
            return Err(Error::NoFiles(entry.written.clone()));
        }
        match self.protocol {
            Protocol::V1 => v1::save(&self.connection, entry).await,
            Protocol::V2 => v2::save(&self.connection, entry).await,
        }
    }

    fn refuse_in_modes(&self, modes: [&str; 2]) -> Result<(), Error> {
        if modes.contains(&self.mode.as_str()) {
            return Err(Error::Unavailable(format!("this job's cache mode is `{}`", self.mode)));
        }
        Ok(())
    }
}

impl fmt::Debug for Caches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caches").finish_non_exhaustive()
    }
}
