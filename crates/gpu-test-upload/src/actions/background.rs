//! Runs blocking file work on another thread, and stops it when its future is dropped.

use std::io::{self, Read, Seek, SeekFrom};

use tokio_util::sync::CancellationToken;

/// A reader that fails once the token is cancelled, so that a cancelled job does not have to wait
/// for a large archive to be packed or unpacked.
pub(crate) struct Cancellable<'a, R>(pub(crate) R, pub(crate) &'a CancellationToken);

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.is_cancelled() {
            return Err(io::Error::other("cancelled"));
        }
        self.0.read(buffer)
    }
}

impl<R: Seek> Seek for Cancellable<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// Starts `work` on a blocking thread at once, without waiting for the first poll. Dropping the
/// returned future cancels the token that `work` is given.
pub(crate) fn in_background<T: Send + 'static>(
    work: impl FnOnce(&CancellationToken) -> T + Send + 'static,
) -> impl Future<Output = T> {
    let cancel = CancellationToken::new();
    let guard = cancel.clone().drop_guard();
    let task = tokio::task::spawn_blocking(move || work(&cancel));
    async move {
        let _guard = guard;
        task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
