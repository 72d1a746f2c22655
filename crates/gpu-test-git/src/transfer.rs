//! Calls that use the network.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::time::Duration;

use gpu_test_process::Exit;
use tokio::time::{sleep, timeout};

use crate::error::{Obstacle, complaints};
use crate::token::Delivery;
use crate::{Error, Git};

/// An HTTP transfer below this many bytes a second counts as stalled.
const TRICKLE: &str = "1000";
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// How long and how often a transfer is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Attempts in all. 5 by default.
    pub attempts: u32,
    /// An attempt ends after this long without progress or, over HTTP, below 1 kB/s. It doubles
    /// after each stall, in case the server is only slow to start. 60 s by default.
    pub stall: Duration,
    /// An attempt ends after this long in any case. 30 minutes by default.
    pub deadline: Duration,
    /// The wait after the first failure. It doubles each time, up to 30 s. 1 s by default.
    pub backoff: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            attempts: 5,
            stall: Duration::from_mins(1),
            deadline: Duration::from_mins(30),
            backoff: Duration::from_secs(1),
        }
    }
}

/// An attempt failed, and another follows. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Retry {
    /// The attempt that failed, counted from 1.
    pub attempt: u32,
    /// Attempts in all.
    pub attempts: u32,
    /// The time until the next one.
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

impl Git {
    /// Runs `git fetch` with `args` as a [transfer](Git::transfer). Submodules are left alone.
    pub async fn fetch<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        on_retry: impl FnMut(&Retry),
    ) -> Result<(), Error> {
        let mut all =
            ["fetch", "--progress", "--no-recurse-submodules"].map(OsString::from).to_vec();
        all.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self.transfer(all, on_retry).await.map(drop)
    }

    /// Runs a command that uses the network, within the [`Limits`], and returns its stdout.
    ///
    /// Silence counts as a stall, so pass `--progress` to a command that has it.
    pub async fn transfer<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        mut on_retry: impl FnMut(&Retry),
    ) -> Result<Vec<u8>, Error> {
        let args: Vec<OsString> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        let Limits { attempts, mut stall, deadline, mut backoff } = self.limits;
        let (mut attempt, mut delivery) = (1, self.delivery);
        loop {
            let mut git = self.watched(stall);
            git.delivery = delivery;
            let stalled = format!("the transfer stalled for {stall:?}");
            let message = match timeout(deadline, git.call(&args, &[], stall)).await {
                Err(_) => format!("the transfer was not done after {deadline:?}"),
                Ok(Err(error)) => return Err(error),
                Ok(Ok(None)) => stalled.clone(),
                Ok(Ok(Some(done))) if done.exit == Exit::Code(0) => return Ok(done.stdout),
                Ok(Ok(Some(failed))) => {
                    let message = self.message(&failed);
                    // Not from `message`: scrubbing a short secret could change the telling words.
                    match Obstacle::of(&complaints(&failed.stderr)) {
                        Obstacle::Redirected if delivery == Delivery::Header => {
                            delivery = Delivery::OnDemand;
                            continue;
                        }
                        Obstacle::Denied => return Err(Error::Denied { message }),
                        Obstacle::NoRepository => return Err(Error::NoRepository { message }),
                        Obstacle::UnknownRef => return Err(Error::UnknownRef { message }),
                        Obstacle::Local | Obstacle::Redirected => {
                            return Err(self.failure(&args, &failed));
                        }
                        Obstacle::Transient if message.contains("Operation too slow") => {
                            stalled.clone()
                        }
                        Obstacle::Transient => message,
                    }
                }
            };
            if attempt >= attempts {
                return Err(Error::Transient { attempts: attempt, message });
            }
            if message == stalled {
                stall = stall.saturating_mul(2);
            }
            // The jobs of a matrix fail together, and should not all come back together.
            let wait = backoff.min(LONGEST_WAIT).mul_f64(1.0 + fastrand::f64() / 4.0);
            on_retry(&Retry { attempt, attempts, wait, reason: gist(&message).into() });
            sleep(wait).await;
            (attempt, backoff) = (attempt + 1, backoff.saturating_mul(2));
        }
    }

    fn watched(&self, stall: Duration) -> Self {
        // Curl takes whole seconds, and reads 0 as no limit.
        let seconds = stall.as_secs().clamp(1, 86_400);
        self.clone()
            .env("GIT_HTTP_LOW_SPEED_LIMIT", TRICKLE)
            .env("GIT_HTTP_LOW_SPEED_TIME", seconds.to_string())
            .env("GIT_LFS_FORCE_PROGRESS", "1")
            // Only a pack that is kept whole shows progress while it arrives.
            .config("fetch.unpackLimit", "1")
            // The default since 2.26. Before it, servers hand out only the tips of refs.
            .config("protocol.version", "2")
            // Housekeeping in the background would be killed halfway when git exits.
            .config("gc.auto", "0")
            .config("maintenance.auto", "false")
    }
}

/// Git's first complaint is the cause, and the rest follow from it.
fn gist(message: &str) -> &str {
    let complaint =
        |line| ["fatal: ", "error: ", "LFS: "].iter().find_map(|it| str::strip_prefix(line, it));
    message.lines().find_map(complaint).or(message.lines().next()).unwrap_or_default()
}
