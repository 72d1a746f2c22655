//! Runs work that may block, so that signals and the deadline are still heeded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::oneshot;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Whether a cancelling signal has arrived. A signal handler sets it.
pub(crate) static HAS_SIGNAL: AtomicBool = AtomicBool::new(false);
/// The command's deadline.
static GIVE_UP_AT: Mutex<Option<Instant>> = Mutex::new(None);

pub(crate) fn give_up_at(time: Option<Instant>) {
    if let Ok(mut current) = GIVE_UP_AT.lock() {
        *current = time;
    }
}

/// As [`run`], for code that is not asynchronous. It gives up on a signal and at the deadline.
pub(crate) fn wait_for<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            done => return done.map_err(io::Error::other)?,
        }
        let is_late = GIVE_UP_AT.lock().is_ok_and(|at| at.is_some_and(|at| at <= Instant::now()));
        if is_late || HAS_SIGNAL.load(Ordering::Relaxed) {
            return Err(io::Error::other("it had not ended when the time was up"));
        }
    }
}

/// Runs `work` on a thread that nobody joins: opening a pipe, for one, may never return.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    receiver.await.map_err(|_| io::Error::other("a thread has panicked"))
}
