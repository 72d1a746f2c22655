//! A child process together with all its descendants.

#[cfg(target_os = "linux")]
mod keeper;
// A process group works on Linux too, so the code for macOS is tested there.
#[cfg(all(test, target_os = "linux"))]
mod macos;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use self::system::Handle;
use crate::process::signal::send_to_leader;
use crate::{Exit, Output, Process, Signal};

/// How long to wait after SIGKILL. A process stuck in a driver call may never die.
const KILL_LIMIT: Duration = Duration::from_secs(2);

/// A child process (the leader) and everything that it started. Dropping the tree kills them all.
#[derive(Debug)]
pub struct Tree(Handle);

impl Tree {
    /// Starts `command` detached from the terminal, with an empty stdin. Returns its stdout and
    /// stderr as one stream.
    pub async fn spawn(mut command: Command) -> io::Result<(Self, Output)> {
        let (output, writer) = Output::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        Ok((Self::start(command).await?, output))
    }

    /// Starts `command` detached from the terminal, with the stdin, stdout and stderr set on it.
    ///
    /// To communicate with it, use [`Output::pipe`] or [`io::pipe`]. [`Stdio::piped`] does not
    /// work, since the tree does not expose the other end.
    pub async fn start(command: Command) -> io::Result<Self> {
        Handle::start(command).await.map(Self)
    }

    /// Runs `command` until its leader ends, and passes its stdout and stderr to `on_output`. Then
    /// kills whatever the command left running.
    #[doc(hidden)]
    pub async fn run(command: Command, mut on_output: impl FnMut(&[u8])) -> io::Result<Exit> {
        let (mut tree, mut output) = Self::spawn(command).await?;
        let exit = tree.wait_and_read(&mut output, &mut on_output).await;
        tree.end().await;
        let mut rest = Vec::new();
        output.read_now(&mut rest);
        on_output(&rest);
        Ok(exit)
    }

    /// Takes over a tree that another program started, such as a fork server. Linux only.
    ///
    /// The other end of `socket` belongs to the tree's keeper: the leader's parent, which is a
    /// subreaper. The keeper writes three native `i32`s: its own id, the leader's id and, when the
    /// leader ends, its wait status. The keeper exits once it has no children, and kills them when
    /// it reads end of file.
    #[cfg(target_os = "linux")]
    #[doc(hidden)]
    pub async fn adopt(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        Handle::adopt(socket).await.map(Self)
    }

    /// Waits for the leader to end. Its descendants may live on. Safe to cancel and to repeat.
    pub async fn wait(&mut self) -> Exit {
        self.0.wait().await
    }

    /// Like [`Self::wait`], but passes what arrives on `output` to `show` in the meantime. More may
    /// be left in the pipe when this returns.
    #[doc(hidden)]
    pub async fn wait_and_read(
        &mut self,
        output: &mut Output,
        mut show: impl FnMut(&[u8]),
    ) -> Exit {
        let mut buffer = vec![0; 1 << 16];
        loop {
            tokio::select! {
                exit = self.wait() => return exit,
                Ok(length @ 1..) = output.read(&mut buffer) => show(&buffer[..length]),
            }
        }
    }

    /// Waits up to `limit` for every process to end by itself, and returns whether they all did.
    pub async fn settle(&mut self, limit: Duration) -> bool {
        timeout(limit, self.0.wait_until_empty()).await.is_ok()
    }

    /// Sends a signal to the leader alone.
    ///
    /// On Windows [`Signal::INTERRUPT`] is Ctrl-Break, for every process in the leader's group. It
    /// arrives only if this program has a console.
    pub fn signal(&self, signal: Signal) {
        if let Some(leader) = self.0.leader {
            send_to_leader(leader, signal);
        }
    }

    /// The processes that still run: the leader first, and parents before their children.
    pub fn processes(&self) -> Vec<Process> {
        let mut processes = self.0.processes();
        processes.sort_by_key(|process| Some(*process) != self.0.leader);
        processes
    }

    /// Kills every process, and returns those that were still there two seconds later.
    pub async fn end(mut self) -> Vec<Process> {
        self.0.kill();
        if self.settle(KILL_LIMIT).await { Vec::new() } else { self.processes() }
    }
}
