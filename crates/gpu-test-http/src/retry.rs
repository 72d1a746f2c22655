//! Which failures are worth another attempt, and how long to wait for it.

use std::error::Error;
use std::io;
use std::time::{Duration, SystemTime};

use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

/// A failed attempt, and whether another may go better.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setback<E> {
    /// It would fail again.
    Lasting(E),
    /// It may not.
    Passing(E),
    /// The server asked for this much time.
    Deferred(E, Duration),
}

impl<E> Setback<E> {
    /// Judges a reply that was not a success, by its status and its `Retry-After`.
    pub fn of_reply(error: E, status: StatusCode, headers: &HeaderMap) -> Self {
        match retry_after(headers) {
            Some(wait) => Self::Deferred(error, wait),
            None if matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..) => {
                Self::Passing(error)
            }
            None => Self::Lasting(error),
        }
    }

    /// Judges a request that got no whole reply, for `cause`. Only a refused certificate lasts.
    pub fn of_transport_error(error: E, cause: &(dyn Error + 'static)) -> Self {
        let mut causes = std::iter::successors(Some(cause), |&cause| {
            // The `source` of an I/O error skips the error that it wraps.
            match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
                Some(wrapped) => Some(wrapped),
                None => cause.source(),
            }
        });
        if causes.any(|it| matches!(it.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
        {
            Self::Lasting(error)
        } else {
            Self::Passing(error)
        }
    }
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
    /// The most attempts, the first included.
    pub attempts: u32,
    /// About how long the first wait is. Each later one is twice the last.
    pub first_wait: Duration,
    /// The most time to spend waiting. A wait that would pass it is not begun.
    pub max_total_wait: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            attempts: 4,
            first_wait: Duration::from_millis(500),
            max_total_wait: Duration::from_secs(30),
        }
    }
}

impl Retries {
    /// Calls `attempt` until it succeeds or hope runs out, and returns its last outcome.
    pub async fn run<T, E>(
        self,
        mut attempt: impl AsyncFnMut() -> Result<T, Setback<E>>,
    ) -> Result<T, E> {
        let Self { mut attempts, first_wait: mut backoff, mut max_total_wait } = self;
        loop {
            // The jobs of one matrix fail together, and should not come back together.
            let spread = backoff.saturating_mul(fastrand::u32(75..=125)) / 100;
            let (error, wait) = match attempt().await {
                Ok(value) => return Ok(value),
                Err(Setback::Lasting(error)) => return Err(error),
                Err(Setback::Passing(error)) => (error, spread),
                Err(Setback::Deferred(error, asked)) => (error, asked.max(spread)),
            };
            if attempts <= 1 || wait > max_total_wait {
                return Err(error);
            }
            tokio::time::sleep(wait).await;
            attempts -= 1;
            max_total_wait = max_total_wait.saturating_sub(wait);
            backoff = backoff.saturating_mul(2);
        }
    }
}
