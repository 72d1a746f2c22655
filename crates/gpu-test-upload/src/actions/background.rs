//! Work on files, kept off the runtime's thread.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::{Arc, Weak};

/// Whether anybody still waits for the work.
pub(crate) struct Interest(Weak<()>);

/// A reader that fails once nobody waits, so that a cancelled job does not sit out a long archive.
pub(crate) struct WhileWanted<R>(R, Weak<()>);

impl Interest {
    pub(crate) fn watch<R>(&self, reader: R) -> WhileWanted<R> {
        WhileWanted(reader, self.0.clone())
    }
}

impl<R: Read> Read for WhileWanted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.1.strong_count() == 0 {
            return Err(io::Error::other("cancelled"));
        }
        self.0.read(buffer)
    }
}

impl<R: Seek> Seek for WhileWanted<R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// The work starts at once, and not when it is first awaited.
pub(crate) fn in_background<T: Send + 'static>(
    work: impl FnOnce(Interest) -> T + Send + 'static,
) -> impl Future<Output = T> {
    let waiting = Arc::new(());
    let interest = Interest(Arc::downgrade(&waiting));
    let task = tokio::task::spawn_blocking(move || work(interest));
    async move {
        let outcome = task.await;
        drop(waiting);
        outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
