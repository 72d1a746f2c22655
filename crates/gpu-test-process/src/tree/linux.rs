//! A tree on Linux, where every process stays below a [`keeper`].

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::process::Command;

use rustix::net::SendFlags;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::keeper;
use crate::exit::{self, Exit, Signal};
use crate::limits;
use crate::process::Process;

#[derive(Debug)]
pub(crate) struct Handle {
    /// The socket to the keeper, which ends the tree when this end closes.
    socket: UnixStream,
    keeper: Option<Process>,
    pub(crate) leader: Option<Process>,
    status: Vec<u8>,
}

impl Handle {
    pub(crate) async fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = StdUnixStream::pair()?;
        keeper::start_below_keeper(&mut command, theirs.as_raw_fd());
        // Only now, since the keeper starts with all of our descriptors and has to open one more.
        limits::restore_open_files(&mut command);
        // Tokio reaps a child whose handle was dropped.
        tokio::process::Command::from(command).spawn()?;
        drop(theirs);
        Self::adopt(ours).await
    }

    pub(super) async fn adopt(socket: StdUnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(socket)?;
        let mut ids = [[0; 4]; 2];
        socket.read_exact(ids.as_flattened_mut()).await?;
        let [keeper, leader] = ids.map(|id| Process::find(i32::from_ne_bytes(id)));
        Ok(Self { socket, keeper, leader, status: Vec::new() })
    }

    pub(crate) async fn wait(&mut self) -> Exit {
        loop {
            if let Some(status) = self.status.first_chunk() {
                return exit::system::from_status(i32::from_ne_bytes(*status));
            }
            if !matches!(self.socket.read_buf(&mut self.status).await, Ok(1..)) {
                // The keeper was killed, and the kernel kills the leader with it.
                return Exit::Signal(Signal::KILL);
            }
        }
    }

    pub(crate) async fn wait_until_empty(&mut self) {
        let _ = self.socket.read_to_end(&mut self.status).await;
    }

    pub(crate) fn processes(&self) -> Vec<Process> {
        self.keeper.map(|keeper| keeper.descendants()).unwrap_or_default()
    }

    pub(crate) fn kill(&self) {
        // Kill them all now: the keeper kills one level at a time, and would wait at a stuck
        // process.
        for process in self.processes() {
            process.signal(Signal::KILL);
        }
        self.tell_keeper_to_kill();
    }

    pub(super) fn kill_keeper(&mut self) {
        if let Some(keeper) = self.keeper.take() {
            keeper.signal(Signal::KILL);
        }
    }

    fn tell_keeper_to_kill(&self) {
        let _ = rustix::net::send(&self.socket, b"k", SendFlags::NOSIGNAL);
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.tell_keeper_to_kill();
    }
}
