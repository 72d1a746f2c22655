//! Pipes on Unix, which tokio can poll.

use std::io::{self, PipeWriter};

pub(crate) use tokio::net::unix::pipe::Receiver;

/// The most that a pipe holds, unless a privileged process has enlarged it.
const CAPACITY: usize = 1 << 20;

pub(crate) fn open() -> io::Result<(Receiver, PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    Ok((Receiver::from_owned_fd(reader.into())?, writer))
}

/// Reads straight from the kernel, since tokio may not have noticed the latest write yet.
pub(crate) fn read_now(pipe: &mut Receiver, bytes: &mut Vec<u8>) {
    bytes.reserve(CAPACITY);
    let _ = rustix::io::read(pipe, rustix::buffer::spare_capacity(bytes));
}
