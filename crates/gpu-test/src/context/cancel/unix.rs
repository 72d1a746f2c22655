//! The signals of Linux and macOS.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering;

use gpu_test_process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::base::background::HAS_SIGNAL;

/// A cancelled command ends within 7 s, unless it is stuck in a system call, as on a dead network disk.
/// Then SIGALRM ends it after this long, since the signals that would have are caught.
const LAST_RESORT_SECONDS: u32 = 30;

/// Each cancelling signal, with a future that ends when it arrives.
pub(super) fn listen() -> io::Result<Vec<(Signal, impl Future<Output = ()>)>> {
    let mut signals = vec![Signal::INTERRUPT, Signal::TERMINATE];
    if !hangup_is_ignored() {
        signals.push(Signal::HANGUP);
    }
    let catch = |wanted: Signal| {
        let mut arrivals = signal(SignalKind::from_raw(wanted.number()))?;
        set_alarm_on(wanted)?;
        Ok((wanted, async move { arrivals.recv().await.unwrap_or_default() }))
    };
    signals.into_iter().map(catch).collect()
}

#[allow(unsafe_code)]
fn set_alarm_on(signal: Signal) -> io::Result<()> {
    // SAFETY: an atomic store and `alarm` are async-signal-safe.
    unsafe {
        signal_hook::low_level::register(signal.number(), || {
            HAS_SIGNAL.store(true, Ordering::Relaxed);
            libc::alarm(LAST_RESORT_SECONDS);
        })
    }
    .map(drop)
}

/// Whether our parent told us to ignore SIGHUP, as `nohup` does. A handler would undo that.
#[allow(unsafe_code)]
fn hangup_is_ignored() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only reads, and all zeroes are a valid value.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
