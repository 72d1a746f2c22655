//! An archive that is sent while it is being written, so that only three blocks are ever in memory.

use std::io::{self, Write};
use std::mem;
use std::pin::Pin;

use bytes::Bytes;
use ring::digest::{Context, SHA256};
use tokio::sync::mpsc;

use super::{Interest, in_background};
use crate::{Error, files};

const BLOCK: usize = 8 << 20;

/// The writing end.
pub(crate) struct Sink {
    block: Vec<u8>,
    sender: mpsc::Sender<Bytes>,
}

impl Sink {
    fn pass_on(&mut self) {
        let block = mem::replace(&mut self.block, Vec::with_capacity(BLOCK));
        // If the upload has ended, the next read fails. A zip writer whose writes fail prints.
        let _ = self.sender.blocking_send(block.into());
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == BLOCK {
            self.pass_on();
        }
        let count = bytes.len().min(BLOCK - self.block.len());
        self.block.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A whole archive.
pub(crate) struct Packed {
    pub(crate) size: u64,
    pub(crate) sha256: String,
}

/// The reading end.
pub(crate) struct Blocks {
    receiver: mpsc::Receiver<Bytes>,
    writer: Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>,
}

impl Blocks {
    pub(crate) fn of(
        write: impl FnOnce(&mut Sink, &Interest) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        let writer = in_background(move |interest| {
            let mut sink = Sink { block: Vec::with_capacity(BLOCK), sender };
            write(&mut sink, &interest).map(|()| sink.pass_on())
        });
        Self { receiver, writer: Box::pin(writer) }
    }

    /// Gives `send` each block with its offset, one at a time: act's server appends them as they come.
    pub(crate) async fn drain(
        mut self,
        mut send: impl AsyncFnMut(u64, Bytes) -> Result<(), Error>,
    ) -> Result<Packed, Error> {
        let (mut size, mut hash) = (0, Context::new(&SHA256));
        while let Some(block) = self.receiver.recv().await {
            let offset = size;
            size += block.len() as u64;
            hash.update(&block);
            send(offset, block).await?;
        }
        self.writer.await?;
        Ok(Packed { size, sha256: files::hex(hash.finish()) })
    }
}
