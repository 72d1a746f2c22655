//! One attached session: its connection, its process and its files.

use std::path::PathBuf;
use std::time::Duration;

use gpu_test_process::Process;

use super::connection::Connection;
use super::interrupt::Evidence;
use super::output::{ends_of, read_captured, remove_captured};
use crate::protocol::{AttachedMessage, Ending, ExitReport, SessionInfo};

/// What Python's `faulthandler` calls each signal and each Windows exception, and our name for it.
const FATAL: [(&str, &str); 7] = [
    ("Segmentation fault", "SIGSEGV"),
    ("Aborted", "SIGABRT"),
    ("Bus error", "SIGBUS"),
    ("Floating", "SIGFPE"),
    ("Illegal instruction", "SIGILL"),
    ("access violation", "an access violation (0xC0000005)"),
    ("stack overflow", "a stack overflow (0xC00000FD)"),
];

pub(super) struct AttachedSession {
    /// `None` once the runner has hung up, on which the session starts no further test.
    pub(super) connection: Option<Connection>,
    /// Known only if the process is in the job's tree. No other process may be signalled.
    pub(super) process: Option<Process>,
    /// Whether the session runs in the job's own process, whose true exit status will be known.
    pub(super) is_leader: bool,
    pub(super) info: SessionInfo,
    /// The file that the session's `--junitxml` names.
    pub(super) junit: Option<PathBuf>,
    pub(super) is_done: bool,
    /// The limit that the session has passed, while it is being killed for that.
    pub(super) timed_out: Option<Duration>,
    has_hung_up: bool,
}

impl AttachedSession {
    pub(super) fn new(connection: Connection, process: Option<Process>, is_leader: bool) -> Self {
        Self {
            connection: Some(connection),
            process,
            is_leader,
            info: SessionInfo::default(),
            junit: None,
            is_done: false,
            timed_out: None,
            has_hung_up: false,
        }
    }

    pub(super) fn receive(&mut self) -> Vec<Result<AttachedMessage, String>> {
        // A forked child may hold the socket open after the session's process has ended. The
        // process is looked at first, so that all that it sent has arrived if it is dead.
        let is_dead = self.process.is_some_and(|process| !process.is_running());
        let Some(connection) = &mut self.connection else { return Vec::new() };
        let messages = connection.receive();
        self.has_hung_up = is_dead || !connection.is_open;
        messages
    }

    /// Whether the session has ended by itself. A leader that is not done is reported with the job,
    /// whose exit status says more.
    pub(super) fn has_vanished(&self) -> bool {
        self.has_hung_up && self.timed_out.is_none() && (self.is_done || !self.is_leader)
    }

    /// The signal that Python saw the session's process die of.
    pub(super) fn fatal_signal(&self) -> Option<&'static str> {
        let faults = ends_of(&self.info.fault_file)?;
        let headings = ["Fatal Python error: ", "Windows fatal exception: "];
        let (_, what) = headings.iter().find_map(|heading| faults.rsplit_once(heading))?;
        FATAL.iter().find(|(words, _)| what.starts_with(words)).map(|&(_, signal)| signal)
    }

    /// `recent` is the job's latest output.
    pub(super) fn into_report(
        self,
        ending: Ending,
        evidence: Evidence,
        recent: &str,
    ) -> ExitReport {
        let Evidence { stacks, mut captured } = evidence;
        if captured.is_empty() {
            captured = read_captured(&self.info.capture);
        }
        remove_captured(&self.info.capture);
        let faults = ends_of(&self.info.fault_file).unwrap_or_default();
        let output = format!("{captured}{}\n{faults}", recent.trim_end());
        let output = output.trim_start_matches('\n').into();
        ExitReport { stacks, output, ..ExitReport::new(ending) }
    }
}
