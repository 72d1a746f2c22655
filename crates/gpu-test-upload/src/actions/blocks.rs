//! Streams an archive in blocks while it is being written. At most three blocks are in memory.

use std::io::{self, Write};
use std::mem;
use std::pin::Pin;

use bytes::Bytes;
use ring::digest::{Context, SHA256};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::background::in_background;
use crate::error::Error;

const BLOCK: usize = 8 << 20;

/// The writer that an archive is packed into. It sends each full block to [`Blocks`].
pub(crate) struct Sink {
    block: Vec<u8>,
    sender: mpsc::Sender<Bytes>,
}

impl Sink {
    fn send_block(&mut self) {
        let block = mem::replace(&mut self.block, Vec::with_capacity(BLOCK));
        // Ignore the error if the upload has ended: the next read is cancelled anyway, and the zip
        // crate prints to stderr when a write fails.
        let _ = self.sender.blocking_send(block.into());
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK {
            self.send_block();
        }
        let count = bytes.len().min(BLOCK - self.block.len());
        self.block.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The size and digest of an archive that has been sent.
pub(crate) struct Packed {
    pub(crate) size: u64,
    pub(crate) sha256: String,
}

/// The blocks of an archive that a background thread is writing.
pub(crate) struct Blocks {
    receiver: mpsc::Receiver<Bytes>,
    writer: Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>,
}

impl Blocks {
    pub(crate) fn of(
        write: impl FnOnce(&mut Sink, &CancellationToken) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let writer = in_background(move |cancel| {
            let mut sink = Sink { block: Vec::with_capacity(BLOCK), sender };
            write(&mut sink, cancel)?;
            sink.send_block();
            Ok(())
        });
        Self { receiver, writer: Box::pin(writer) }
    }

    /// Calls `send` with each block and its offset. Blocks go one at a time, because act's server
    /// appends them in the order they arrive.
    pub(crate) async fn drain(
        mut self,
        mut send: impl AsyncFnMut(u64, Bytes) -> Result<(), Error>,
    ) -> Result<Packed, Error> {
        let mut size = 0;
        let mut hash = Context::new(&SHA256);
        while let Some(block) = self.receiver.recv().await {
            let offset = size;
            size += block.len() as u64;
            hash.update(&block);
            send(offset, block).await?;
        }
        self.writer.await?;
        Ok(Packed { size, sha256: hex::encode(hash.finish()) })
    }
}
