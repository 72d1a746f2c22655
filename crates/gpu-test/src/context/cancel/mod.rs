//! The signals that cancel a command.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(target_os = "linux")]
mod step_shell;

use std::io;

use gpu_test_process::Signal;
use tokio::sync::watch;

use crate::base::error::{Failure, Fault, Result};

/// Remembers the first cancelling signal that has arrived.
#[derive(Clone)]
pub(crate) struct Cancel(watch::Receiver<Option<Signal>>);

impl Cancel {
    pub(super) fn listen() -> io::Result<Self> {
        let (sender, receiver) = watch::channel(None);
        for (signal, arrival) in os::listen()? {
            let sender = sender.clone();
            tokio::spawn(async move {
                arrival.await;
                sender.send_modify(|first| *first = first.or(Some(signal)));
            });
        }
        #[cfg(target_os = "linux")]
        step_shell::watch();
        Ok(Self(receiver))
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Fails if a signal has arrived.
    pub(crate) fn check(&self) -> Result<()> {
        self.reason().map_or(Ok(()), |reason| Err(Failure::new(Fault::Infrastructure, reason)))
    }

    /// Such as "cancelled by SIGTERM". `None` until a signal has arrived.
    pub(crate) fn reason(&self) -> Option<String> {
        self.0.borrow().map(|signal| format!("cancelled by {signal}"))
    }

    /// 128 plus the signal's number, as in a shell. `None` until a signal has arrived.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        u8::try_from(128 + (*self.0.borrow())?.number()).ok()
    }

    /// Waits for a signal, and returns the [reason](Self::reason).
    pub(crate) async fn wait(mut self) -> String {
        let _ = self.0.wait_for(Option::is_some).await;
        self.reason().unwrap_or_default()
    }

    /// Runs `work`, but drops it and fails if a signal comes first.
    pub(super) async fn guard<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            reason = self.clone().wait() => Err(Failure::new(Fault::Infrastructure, reason)),
            done = work => done,
        }
    }
}
