//! The limits on a transfer, and the notice of a retry.

use std::fmt;
use std::time::Duration;

/// How long and how often a transfer is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The maximum number of attempts. 5 by default.
    pub attempts: u32,
    /// An attempt ends after this long without progress or, over HTTP, below 1 kB/s. The limit
    /// doubles after each stall, in case the server is only slow to start. 60 s by default.
    pub stall: Duration,
    /// An attempt ends after this long in any case. 30 minutes by default.
    pub deadline: Duration,
    /// The wait after the first failure. It doubles each time, up to 30 s. 1 s by default.
    pub backoff: Duration,
    /// Whether to try again if the server denies access, or lacks the repository or the commit. Off by
    /// default. A token or a commit that was made a moment ago may not have reached every server.
    pub retry_refusals: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempts: 5,
            stall: Duration::from_mins(1),
            deadline: Duration::from_mins(30),
            backoff: Duration::from_secs(1),
            retry_refusals: false,
        }
    }
}

/// A notice that an attempt failed and another will follow. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retry {
    /// The attempt that failed, counted from 1.
    pub attempt: u32,
    /// The maximum number of attempts.
    pub attempts: u32,
    /// The time until the next attempt.
    pub wait: Duration,
    /// What went wrong, in one line.
    pub reason: String,
}

impl fmt::Display for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { attempt, attempts, wait, reason } = self;
        write!(f, "attempt {attempt} of {attempts} failed, retrying in {wait:.1?}: {reason}")
    }
}
