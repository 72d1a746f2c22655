//! A child process together with all its descendants.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream as StdUnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use crate::{Exit, Process, Signal, keeper};

/// A process stuck in a driver call outlasts SIGKILL, and must not hold up the caller.
const KILL_LIMIT: Duration = Duration::from_secs(2);

/// A tree's stdout and stderr as one stream, in the order written.
pub type Output = pipe::Receiver;

/// A child process, its leader, and everything that it started. Dropping it kills them all.
#[derive(Debug)]
pub struct Tree {
    lifeline: UnixStream,
    keeper: Option<Process>,
    leader: Option<Process>,
    status: Vec<u8>,
}

impl Tree {
    /// Starts `command` in a session of its own, with stdin at end of file.
    pub async fn spawn(mut command: Command) -> io::Result<(Self, Output)> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        Ok((Self::start(command).await?, Output::from_owned_fd(reader.into())?))
    }

    /// Starts `command` in a session of its own, with the stdin, stdout and stderr set on it.
    ///
    /// To talk to it, give it ends of [`io::pipe`]s: nobody holds the far end of [`Stdio::piped`].
    pub async fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = StdUnixStream::pair()?;
        keeper::interpose(&mut command, theirs.as_raw_fd());
        // Tokio reaps a child whose handle was dropped.
        tokio::process::Command::from(command).spawn()?;
        drop(theirs);
        Self::adopt(ours).await
    }

    /// Takes charge of a tree that another program started, such as a fork server.
    ///
    /// The other end of `lifeline` belongs to the tree's keeper: the leader's parent, which is a
    /// subreaper. The keeper writes three native `i32`s: its own id, the leader's id and, when the
    /// time comes, the leader's wait status. It exits once it has no children, and kills them when
    /// it reads end of file.
    pub async fn adopt(lifeline: StdUnixStream) -> io::Result<Self> {
        lifeline.set_nonblocking(true)?;
        let mut lifeline = UnixStream::from_std(lifeline)?;
        let mut ids = [[0; 4]; 2];
        lifeline.read_exact(ids.as_flattened_mut()).await?;
        let [keeper, leader] = ids.map(|id| Process::find(i32::from_ne_bytes(id)));
        Ok(Self { lifeline, keeper, leader, status: Vec::new() })
    }

    /// Waits for the leader to end. Its descendants may live on. Safe to cancel and to repeat.
    pub async fn wait(&mut self) -> Exit {
        loop {
            if let Some(status) = self.status.first_chunk() {
                return Exit::from_wait_status(i32::from_ne_bytes(*status));
            }
            if !matches!(self.lifeline.read_buf(&mut self.status).await, Ok(1..)) {
                // The keeper was killed, and the kernel kills the leader with it.
                return Exit::Signal(Signal::KILL);
            }
        }
    }

    /// Waits up to `limit` for every process to end by itself, and tells whether they all did.
    pub async fn settle(&mut self, limit: Duration) -> bool {
        timeout(limit, self.lifeline.read_to_end(&mut self.status)).await.is_ok()
    }

    /// Sends a signal to the leader alone.
    pub fn signal(&self, signal: Signal) {
        if let Some(leader) = self.leader {
            leader.signal(signal);
        }
    }

    /// The processes that still run: the leader first, and parents before their children.
    pub fn processes(&self) -> Vec<Process> {
        let mut processes = self.keeper.map(|keeper| keeper.descendants()).unwrap_or_default();
        processes.sort_by_key(|process| Some(*process) != self.leader);
        processes
    }

    /// Kills every process, and returns those that were still there two seconds later.
    pub async fn end(mut self) -> Vec<Process> {
        // The keeper works down one level at a time, and would stop at a process that is stuck.
        for process in self.processes() {
            process.signal(Signal::KILL);
        }
        let _ = self.lifeline.shutdown().await;
        if self.settle(KILL_LIMIT).await { Vec::new() } else { self.processes() }
    }
}
