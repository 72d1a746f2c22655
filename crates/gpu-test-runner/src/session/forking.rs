//! Has another process, the snapshot or a script's own, fork a tree that we then supervise.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use gpu_test_process::{Output, Tree};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::Serialize;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::protocol::encode_line;

/// Our ends of a tree that another process is going to fork.
pub(super) struct NewTree {
    keeper: std::os::unix::net::UnixStream,
    pipe: Output,
}

impl NewTree {
    /// Also returns the other ends: the keeper's socket, and the pipe for the leader's output.
    pub(super) fn open() -> io::Result<(Self, [OwnedFd; 2])> {
        let (keeper, theirs) = std::os::unix::net::UnixStream::pair()?;
        let (pipe, writer) = Output::pipe()?;
        Ok((Self { keeper, pipe }, [theirs.into(), writer.into()]))
    }

    /// Fails if the other ends are closed with no fork.
    pub(super) async fn adopt(self) -> io::Result<(Tree, Output)> {
        Ok((Tree::adopt(self.keeper).await?, self.pipe))
    }
}

/// Sends a request with file descriptors attached.
pub(super) async fn send(
    socket: &UnixStream,
    request: &(impl Serialize + Sync),
    fds: &[OwnedFd],
) -> io::Result<()> {
    let line = encode_line(request)?;
    let mut fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
    let mut rest = &line[..];
    while !rest.is_empty() {
        let write = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                attached.push(SendAncillaryMessage::ScmRights(&fds));
            }
            let data = [IoSlice::new(rest)];
            Ok(rustix::net::sendmsg(socket, &data, &mut attached, SendFlags::NOSIGNAL)?)
        };
        rest = &rest[socket.async_io(Interest::WRITABLE, write).await?..];
        fds.clear();
    }
    Ok(())
}
