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
use tokio::time::{Instant, timeout};

use self::system::Handle;
use crate::process::python::CLEAN_UP_LIMIT;
use crate::process::signal::send_to_leader;
use crate::{Exit, Output, Process, Signal};

/// How long to wait after SIGKILL. A process stuck in a driver call may never die.
const KILL_LIMIT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A child process (the leader) and everything that it started. Dropping the tree kills them all.
///
/// The processes with which Python and torch free shared memory get 2.5 s to do so.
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
    /// it reads a byte. If it reads end of file instead, this program has died. It then interrupts
    /// the leader's group, and kills a second later.
    #[cfg(target_os = "linux")]
    #[doc(hidden)]
    pub async fn adopt(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        Handle::adopt(socket).await.map(Self)
    }

    /// Lets the processes that are left live on, in the tree that this one is part of. Linux only.
    #[cfg(target_os = "linux")]
    #[doc(hidden)]
    pub async fn release(&mut self) {
        self.0.kill_keeper();
        self.settle(KILL_LIMIT).await;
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

    /// As [`Self::processes`], less the clean-up processes.
    #[doc(hidden)]
    pub fn working_processes(&self) -> Vec<Process> {
        self.processes().into_iter().filter(|process| !process.is_clean_up()).collect()
    }

    /// As [`Self::settle`], but does not wait for the clean-up processes.
    #[doc(hidden)]
    pub async fn settle_working(&mut self, limit: Duration) -> bool {
        self.for_working_until_none(limit, |_| {}).await.is_empty()
    }

    /// Kills all but the clean-up processes, and returns those that were still there two seconds later.
    #[doc(hidden)]
    pub async fn kill_working(&mut self) -> Vec<Process> {
        self.for_working_until_none(KILL_LIMIT, |process| process.signal(Signal::KILL)).await
    }

    /// Kills every process, and returns those that were still there two seconds later.
    pub async fn end(mut self) -> Vec<Process> {
        let stuck = self.kill_working().await;
        let is_clean = stuck.is_empty() && self.settle(CLEAN_UP_LIMIT).await;
        self.0.kill();
        if is_clean || (stuck.is_empty() && self.settle(KILL_LIMIT).await) {
            return Vec::new();
        }
        self.working_processes()
    }

    /// Returns the working processes that are left after `limit`.
    async fn for_working_until_none(&mut self, limit: Duration, act: fn(&Process)) -> Vec<Process> {
        let start = Instant::now();
        loop {
            let left = self.working_processes();
            if left.is_empty() || start.elapsed() >= limit {
                return left;
            }
            left.iter().for_each(act);
            self.settle(POLL_INTERVAL).await;
        }
    }
}
