//! Calls that use the network.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind::TimedOut;
use std::time::Duration;

use gpu_test_process::Exit;
use tokio::time::{sleep, timeout};

use crate::error::{Error, FailureKind, error_lines};
use crate::token::Delivery;
use crate::{Git, Limits, Retry};

/// An HTTP transfer below this many bytes a second counts as stalled.
const MIN_BYTES_PER_SECOND: &str = "1000";
const MAX_WAIT: Duration = Duration::from_secs(30);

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
    /// A command that prints nothing counts as stalled, so pass `--progress` if it has that flag.
    pub async fn transfer<S: AsRef<OsStr>>(
        &self,
        args: impl IntoIterator<Item = S>,
        mut on_retry: impl FnMut(&Retry),
    ) -> Result<Vec<u8>, Error> {
        let args: Vec<OsString> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        let Limits { attempts, mut stall, deadline, mut backoff, retry_refusals } = self.limits;
        let mut attempt = 1;
        let mut delivery = Delivery::Header;
        loop {
            let git = self.for_transfer(stall);
            let stalled = format!("the transfer stalled for {stall:?}");
            let message = match timeout(deadline, git.call(&args, &[], delivery, stall)).await {
                Err(_) => format!("the transfer was not done after {deadline:?}"),
                Ok(Err(Error::Io { source, .. })) if source.kind() == TimedOut => stalled.clone(),
                Ok(Err(error)) => return Err(error),
                Ok(Ok(done)) if done.exit == Exit::Code(0) => return Ok(done.stdout),
                Ok(Ok(failed)) => {
                    if attempt == 1
                        && let Err(error @ Error::TooOld { .. }) = self.check_version().await
                    {
                        return Err(error);
                    }
                    let message = self.message(&failed);
                    // A server that hands out no commit by its id will not change its mind.
                    let may_relent = retry_refusals
                        && attempt < attempts
                        && !message.contains("unadvertised object");
                    // Classify the unmasked text: masking a short secret could alter a phrase.
                    match FailureKind::of(&error_lines(&failed.stderr)) {
                        FailureKind::Redirected if delivery == Delivery::Header => {
                            delivery = Delivery::OnDemand;
                            continue;
                        }
                        FailureKind::Denied
                        | FailureKind::NoRepository
                        | FailureKind::UnknownRef
                            if may_relent =>
                        {
                            message
                        }
                        FailureKind::Denied => return Err(Error::Denied { message }),
                        FailureKind::NoRepository => return Err(Error::NoRepository { message }),
                        FailureKind::UnknownRef => return Err(Error::UnknownRef { message }),
                        FailureKind::Local | FailureKind::Redirected => {
                            return Err(self.failure(&args, &failed));
                        }
                        FailureKind::Transient if message.contains("Operation too slow") => {
                            stalled.clone()
                        }
                        FailureKind::Transient => message,
                    }
                }
            };
            if attempt >= attempts {
                return Err(Error::Transient { attempts: attempt, message });
            }
            if message == stalled {
                stall = stall.saturating_mul(2);
            }
            // Add jitter, so that the jobs of a matrix that failed together do not retry together.
            let wait = backoff.min(MAX_WAIT).mul_f64(1.0 + fastrand::f64() / 4.0);
            on_retry(&Retry { attempt, attempts, wait, reason: first_error(&message).into() });
            sleep(wait).await;
            attempt += 1;
            backoff = backoff.saturating_mul(2);
        }
    }

    /// Returns a handle with the settings of a transfer. Git reports progress, and gives up if too slow.
    fn for_transfer(&self, stall: Duration) -> Self {
        // Curl takes whole seconds, and reads 0 as no limit.
        let seconds = stall.as_secs().clamp(1, 86_400);
        self.clone()
            .env("GIT_HTTP_LOW_SPEED_LIMIT", MIN_BYTES_PER_SECOND)
            .env("GIT_HTTP_LOW_SPEED_TIME", seconds.to_string())
            .env("GIT_LFS_FORCE_PROGRESS", "1")
            // Keep every pack whole: git shows no download progress for one that it unpacks.
            .config("fetch.unpackLimit", "1")
            // Version 2 is the default only since git 2.26. With older versions of the protocol,
            // servers refuse commits that are not the tip of a ref.
            .config("protocol.version", "2")
            // Housekeeping in the background would be killed halfway when git exits.
            .config("gc.auto", "0")
            .config("maintenance.auto", "false")
    }
}

/// Picks git's first error line, which is the cause. Later errors follow from it.
fn first_error(message: &str) -> &str {
    let prefixes = ["fatal: ", "error: ", "LFS: "];
    let error_text = |line| prefixes.iter().find_map(|prefix| str::strip_prefix(line, prefix));
    message.lines().find_map(error_text).or(message.lines().next()).unwrap_or_default()
}
