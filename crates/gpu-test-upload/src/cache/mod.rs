//! Files kept between jobs in the GitHub Actions cache, through either version of its protocol.
//!
//! The archives are this crate's own, so `actions/cache` neither finds nor disturbs them.

mod archive;
mod entry;
mod v1;
mod v2;

use std::fmt;
use std::time::Duration;

use reqwest::Url;

pub use self::entry::{Entry, hash_files};
use crate::Error;
use crate::actions::{Blocks, Connection, SignedUrl, in_background, setting};

/// The cache service of the current job.
pub struct Caches {
    connection: Connection,
    protocol: Protocol,
    /// `ACTIONS_CACHE_MODE`.
    mode: String,
}

enum Protocol {
    V1(Url),
    V2(Url),
}

struct Found {
    key: String,
    url: SignedUrl,
}

/// What a search of the cache came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restored {
    /// The files are those of the entry's own key, so there is no need to save them.
    Exact,
    /// The files are those of this other key, the newest with the same prefix.
    Older(String),
    /// No file was touched.
    Miss,
}

/// What saving came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Saved {
    /// An archive of this many bytes is stored.
    Stored(u64),
    /// Another job has saved this key, or is doing so. An entry never changes.
    Taken,
}

impl Caches {
    /// Reads the variables that GitHub gives an Action. Without them it is [`Error::Unavailable`].
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let connection = Connection::detect(&variable)?;
        let protocol = if variable("ACTIONS_CACHE_SERVICE_V2").is_some_and(|it| !it.is_empty()) {
            Protocol::V2(setting(&variable, "ACTIONS_RESULTS_URL")?)
        } else {
            Protocol::V1(setting(&variable, "ACTIONS_CACHE_URL")?)
        };
        let mode = variable("ACTIONS_CACHE_MODE").unwrap_or_default().trim().to_lowercase();
        Ok(Self { connection, protocol, mode })
    }

    /// How long a request may make no progress before it is tried again. By default a minute.
    #[must_use]
    pub fn stall_limit(mut self, limit: Duration) -> Self {
        self.connection.stall_limit = limit;
        self
    }

    /// Adds the stored files to the entry's paths, replacing those of the same name. After an error
    /// the files are as they were. Nothing is ever written outside the paths.
    pub async fn restore(&self, entry: &Entry) -> Result<Restored, Error> {
        self.unless_mode(["none", "write-only"])?;
        let found = match &self.protocol {
            Protocol::V1(server) => v1::find(&self.connection, server, entry).await?,
            Protocol::V2(server) => v2::find(&self.connection, server, entry).await?,
        };
        let Some(Found { key, url }) = found else { return Ok(Restored::Miss) };
        let file = self.connection.download(&url).await?;
        let targets = entry.targets.clone();
        in_background(move |interest| archive::unpack(interest.watch(file), &targets)).await?;
        // act keeps keys in lower case.
        let is_exact = key.to_lowercase() == entry.key().to_lowercase();
        Ok(if is_exact { Restored::Exact } else { Restored::Older(key) })
    }

    /// Stores what is at the entry's paths. If that is nothing, it is [`Error::NoFiles`].
    pub async fn save(&self, entry: &Entry) -> Result<Saved, Error> {
        self.unless_mode(["none", "read"])?;
        // An empty entry would hold the key for ever.
        if !entry.paths.iter().any(|path| archive::has_content(path)) {
            return Err(Error::NoFiles(entry.written.clone()));
        }
        let paths = entry.paths.clone();
        let blocks = || Blocks::of(move |sink, interest| archive::pack(&paths, sink, interest));
        match &self.protocol {
            Protocol::V1(server) => v1::save(&self.connection, server, entry, blocks).await,
            Protocol::V2(server) => v2::save(&self.connection, server, entry, blocks).await,
        }
    }

    fn unless_mode(&self, forbidding: [&str; 2]) -> Result<(), Error> {
        if forbidding.contains(&self.mode.as_str()) {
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
