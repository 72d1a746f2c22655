//! The reading end of a pipe for a tree's output.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod pipe;

use std::io::{self, PipeWriter};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

use self::pipe::Receiver;

/// What a tree writes to a pipe, in the order written.
#[derive(Debug)]
pub struct Output(Receiver);

impl Output {
    /// Opens a pipe. The writer is for a command's stdout or stderr.
    pub fn pipe() -> io::Result<(Self, PipeWriter)> {
        pipe::open().map(|(receiver, writer)| (Self(receiver), writer))
    }

    /// Appends what the pipe holds right now, without waiting for more or for its end.
    #[doc(hidden)]
    pub fn read_now(&mut self, bytes: &mut Vec<u8>) {
        pipe::read_now(&mut self.0, bytes);
    }
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}
