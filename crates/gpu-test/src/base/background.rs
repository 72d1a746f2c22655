//! Runs work that may block, so that signals and the deadline are still heeded.

use std::{io, thread};

use tokio::sync::oneshot;

/// Runs `work` on a thread that nobody joins: opening a pipe, for one, may never return.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = oneshot::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    receiver.await.map_err(|_| io::Error::other("a thread has panicked"))
}
