//! Decides which failures to retry, and how long to wait between attempts.

use std::error::Error;
use std::io;
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use tokio::time::Instant;

/// The error of a failed attempt, marked with whether to try again.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setback<E> {
    /// A permanent failure. [`Retries::run`] returns it at once.
    Lasting(E),
    /// A temporary failure. [`Retries::run`] tries again after its usual wait.
    Passing(E),
    /// A temporary failure, for which the server asked us to wait at least this long.
    Deferred(E, Duration),
}

impl<E> Setback<E> {
    /// Classifies a reply that was not a success, by its status and its `Retry-After` header.
    pub fn of_reply(error: E, status: StatusCode, headers: &HeaderMap) -> Self {
        match retry_after(headers) {
            Some(wait) => Self::Deferred(error, wait),
            None if matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..) => {
                Self::Passing(error)
            }
            None => Self::Lasting(error),
        }
    }

    /// Classifies a request that got no complete reply because of `cause`. Only an invalid
    /// certificate is a permanent failure.
    pub fn of_transport_error(error: E, cause: &(dyn Error + 'static)) -> Self {
        let mut causes = std::iter::successors(Some(cause), |&cause| {
            // The `source` of an I/O error skips the error that it wraps.
            match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
                Some(wrapped) => Some(wrapped),
                None => cause.source(),
            }
        });
        let is_bad_certificate = causes.any(|cause| {
            matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
        });
        if is_bad_certificate { Self::Lasting(error) } else { Self::Passing(error) }
    }
}

/// The first line of the innermost error. The outer errors of a request say only that it failed,
/// and later lines may be a backtrace.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let first_line = || error.to_string().lines().next().unwrap_or_default().into();
    error.source().map_or_else(first_line, root_cause)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let time = httpdate::parse_http_date(text).ok()?;
    Some(time.duration_since(SystemTime::now()).unwrap_or_default())
}

/// How often to try, and for how long. The default is 4 attempts with waits of about 0.5, 1 and
/// 2 seconds, or up to 30 seconds in all if the server asks.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Retries {
    /// The number of attempts, the first included. There are more only within `min_duration`.
    pub attempts: u32,
    /// The approximate length of the first wait. Each later wait is twice as long.
    pub first_wait: Duration,
    /// The limit on all waits together. If the next wait would exceed it, the last error is
    /// returned.
    pub max_total_wait: Duration,
    /// Attempts go on for this long even if they are used up, and the waits then grow no more. Zero by
    /// default.
    pub min_duration: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            attempts: 4,
            first_wait: Duration::from_millis(500),
            max_total_wait: Duration::from_secs(30),
            min_duration: Duration::ZERO,
        }
    }
}

impl Retries {
    /// Calls `attempt` until it succeeds, fails permanently or reaches a limit, and returns its
    /// last result.
    pub async fn run<T, E>(
        self,
        mut attempt: impl AsyncFnMut() -> Result<T, Setback<E>>,
    ) -> Result<T, E> {
        let Self { mut attempts, first_wait: mut backoff, mut max_total_wait, min_duration } = self;
        let start = Instant::now();
        loop {
            // Add jitter, so that the jobs of a matrix that failed together do not retry together.
            let jittered = backoff.saturating_mul(fastrand::u32(75..=125)) / 100;
            let (error, wait) = match attempt().await {
                Ok(value) => return Ok(value),
                Err(Setback::Lasting(error)) => return Err(error),
                Err(Setback::Passing(error)) => (error, jittered),
                Err(Setback::Deferred(error, asked)) => (error, asked.max(jittered)),
            };
            if (attempts <= 1 && start.elapsed() >= min_duration) || wait > max_total_wait {
                return Err(error);
            }
            tokio::time::sleep(wait).await;
            max_total_wait = max_total_wait.saturating_sub(wait);
            if attempts > 1 {
                attempts -= 1;
                backoff = backoff.saturating_mul(2);
            }
        }
    }
}
