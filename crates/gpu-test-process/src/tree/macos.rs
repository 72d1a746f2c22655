//! A tree on macOS, which has no subreaper: a process group.
//!
//! A guard shell creates the group, which keeps the group's id from being reused. When its stdin
//! closes, it interrupts the group and then kills it. Processes that leave the group are found through
//! their parents, and remembered.

use std::io::{self, PipeWriter};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use tokio::process::Child;

use crate::exit::{self, Exit, Signal};
use crate::limits;
use crate::process::{Process, below, table};

const GUARD_SCRIPT: &str =
    "trap '' HUP INT QUIT TERM; echo; read _; kill -s INT 0; /bin/sleep 1; kill -s KILL 0";
const POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(crate) struct Handle {
    group: i32,
    /// Never waited for, so that the group's id stays ours even if a test kills the guard.
    _guard: Child,
    _guard_stdin: PipeWriter,
    child: Child,
    pub(crate) leader: Option<Process>,
    seen: Mutex<Vec<Process>>,
}

impl Handle {
    pub(crate) async fn start(mut command: Command) -> io::Result<Self> {
        let (theirs, guard_stdin) = io::pipe()?;
        let mut guard = tokio::process::Command::new("/bin/sh")
            .args(["-c", GUARD_SCRIPT])
            .env_clear()
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        if let Some(mut ready) = guard.stdout.take() {
            tokio::io::AsyncReadExt::read_u8(&mut ready).await?;
        }
        let group = guard.id().ok_or(io::ErrorKind::BrokenPipe)?.cast_signed();
        leave_terminal(command.process_group(group));
        limits::restore_open_files(&mut command);
        let child = tokio::process::Command::from(command).spawn()?;
        let leader = child.id().and_then(|pid| Process::find(pid.cast_signed()));
        let seen = Mutex::new(leader.into_iter().collect());
        Ok(Self { group, _guard: guard, _guard_stdin: guard_stdin, child, leader, seen })
    }

    pub(crate) async fn wait(&mut self) -> Exit {
        let status = self.child.wait().await.map(ExitStatusExt::into_raw);
        status.map_or(Exit::Signal(Signal::KILL), exit::system::from_status)
    }

    pub(crate) async fn wait_until_empty(&mut self) {
        while !self.processes().is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub(crate) fn processes(&self) -> Vec<Process> {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let rows = table::rows();
        let mut found: Vec<_> = rows
            .iter()
            .filter(|row| row.running && row.process.id() != self.group)
            .filter(|row| row.group == self.group || seen.contains(&row.process))
            .map(|row| row.process)
            .collect();
        found.extend(below(found.iter().map(Process::id).collect(), rows));
        found.sort_by_key(|process| (process.started, process.id()));
        found.dedup();
        seen.clone_from(&found);
        found
    }

    pub(crate) fn kill(&self) {
        for process in self.processes() {
            process.signal(Signal::KILL);
        }
        if let Some(group) = rustix::process::Pid::from_raw(self.group) {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Detaches `command` from the terminal, so that a prompt on `/dev/tty` fails. Otherwise the prompt
/// would stop the background group for ever.
#[allow(unsafe_code)]
fn leave_terminal(command: &mut Command) {
    let leave = || {
        if let Ok(terminal) = rustix::fs::open(c"/dev/tty", OFlags::RDWR, Mode::empty()) {
            #[allow(clippy::useless_conversion, reason = "its type differs between systems")]
            let request = libc::TIOCNOTTY.into();
            // SAFETY: the descriptor is open, and the request takes no argument.
            unsafe { libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&terminal), request) };
        }
        Ok(())
    };
    // SAFETY: `leave` makes only async-signal-safe system calls.
    unsafe { command.pre_exec(leave) };
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::time::timeout;

    use super::*;
    use crate::output::Output;

    const TIMEOUT: Duration = Duration::from_mins(1);

    async fn sh(script: &str) -> (Handle, Output) {
        let (output, writer) = Output::pipe().unwrap();
        let mut command = Command::new("bash");
        command.args(["-c", script]).stdout(writer);
        (Handle::start(command).await.unwrap(), output)
    }

    #[tokio::test]
    async fn an_orphan_is_found_and_ended_while_another_tree_is_left_alone() {
        let (bystander, _its_output) = sh("exec sleep 600").await;
        let (mut tree, _output) = sh("sleep 600 & exit 3").await;
        assert_eq!(tree.wait().await, Exit::Code(3));
        let [orphan] = tree.processes()[..] else { panic!("expected one process") };
        tree.kill();
        timeout(TIMEOUT, tree.wait_until_empty()).await.unwrap();
        assert!(!orphan.is_running());
        assert_eq!(bystander.processes().len(), 1);
    }

    #[tokio::test]
    async fn a_process_that_left_the_group_is_remembered_after_its_parent_has_ended() {
        let (mut tree, mut output) = sh("set -m; sleep 600 & echo; wait").await;
        output.read_u8().await.unwrap();
        assert_eq!(tree.processes().len(), 2);
        tree.leader.unwrap().signal(Signal::KILL);
        assert_eq!(tree.wait().await, Exit::Signal(Signal::KILL));
        assert_eq!(tree.processes().len(), 1);
        drop(tree);
        assert_eq!(timeout(TIMEOUT, output.read(&mut [0])).await.unwrap().unwrap(), 0);
    }

    #[tokio::test]
    #[allow(clippy::used_underscore_binding)]
    async fn the_group_dies_with_its_guards_stdin_even_after_it_has_signalled_itself() {
        let (mut tree, mut output) = sh("trap '' TERM; kill 0; sleep 600 & echo; wait").await;
        output.read_u8().await.unwrap();
        tree._guard_stdin = io::pipe().unwrap().1;
        assert_eq!(timeout(TIMEOUT, output.read(&mut [0])).await.unwrap().unwrap(), 0);
    }
}
