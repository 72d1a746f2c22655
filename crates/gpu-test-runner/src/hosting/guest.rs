//! One guest's socket, process and files.

use std::fs;
use std::time::Duration;

use gpu_test_process::{Excerpt, Process, Signal};
use tokio::time::sleep;

use crate::death::{Death, Ending};
use crate::protocol::attached::{AttachedMessage, RESUME, SessionInfo};
use crate::protocol::progress::Progress;
use crate::system::channel::Connection;
use crate::system::processes::abort;
use crate::tally::GuestId;
use crate::worker::STACKS_ON_TIMEOUT;
use crate::{output, stacks};

/// What Python's `faulthandler` calls each signal, and each exception of Windows.
const FATAL: [(&str, &str); 7] = [
    ("Segmentation fault", "SIGSEGV"),
    ("Aborted", "SIGABRT"),
    ("Bus error", "SIGBUS"),
    ("Floating", "SIGFPE"),
    ("Illegal instruction", "SIGILL"),
    ("access violation", "an access violation (0xC0000005)"),
    ("stack overflow", "a stack overflow (0xC00000FD)"),
];
const FAULT_BYTES: usize = 64_000;
/// How long Python gets to print its own stacks.
const LAST_WORDS: Duration = Duration::from_millis(200);

pub(super) struct Guest {
    socket: Connection,
    unheard: Vec<u8>,
    /// Known only if it is in the job's tree. No other process may be signalled.
    pub(super) process: Option<Process>,
    /// Whether it is the job's own process, whose true exit status will be known.
    pub(super) is_leader: bool,
    pub(super) joined: SessionInfo,
    pub(super) is_done: bool,
    pub(super) has_hung_up: bool,
    /// The limit that it passed, while it is being ended for that.
    pub(super) evicted: Option<Duration>,
}

impl Guest {
    pub(super) fn new(socket: Connection, process: Option<Process>, is_leader: bool) -> Self {
        Self {
            socket,
            unheard: Vec::new(),
            process,
            is_leader,
            joined: SessionInfo::default(),
            is_done: false,
            has_hung_up: false,
            evicted: None,
        }
    }

    /// The messages that have arrived.
    pub(super) fn hear(&mut self) -> Vec<AttachedMessage> {
        // A child that it forked may hold the socket open. All that it sent is there by now.
        let is_dead = self.process.is_some_and(|process| !process.is_running());
        self.has_hung_up = !self.socket.read_now(&mut self.unheard) || is_dead;
        let end = self.unheard.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let lines = self.unheard.drain(..end);
        let parse = |line| {
            serde_json::from_slice(line).unwrap_or_else(|error| {
                let traceback = format!("it sent an unreadable message: {error}");
                AttachedMessage::Progress(Progress::InternalError { traceback })
            })
        };
        lines.as_slice().split_inclusive(|&byte| byte == b'\n').map(parse).collect()
    }

    pub(super) fn resume(&mut self) {
        let _ = self.socket.write_now(RESUME);
    }

    /// The signal that Python saw this process die of.
    pub(super) fn fatal_signal(&self) -> Option<&'static str> {
        let faults = self.faults();
        let (_, what) = ["Fatal Python error: ", "Windows fatal exception: "]
            .iter()
            .find_map(|heading| faults.rsplit_once(heading))?;
        FATAL.iter().find(|(words, _)| what.starts_with(words)).map(|&(_, signal)| signal)
    }

    /// `recent` is the job's latest output.
    pub(super) fn into_death(self, ending: Ending, stacks: String, recent: &str) -> Death {
        let captured = output::take_captured(&self.joined.capture);
        let output = format!("{captured}{}\n{}", recent.trim_end(), self.faults());
        Death { ending, stacks, output: output.trim_start_matches('\n').into() }
    }

    fn faults(&self) -> String {
        let bytes = fs::read(&self.joined.fault_file).unwrap_or_default();
        Excerpt::of(&String::from_utf8_lossy(&bytes), FAULT_BYTES)
    }
}

/// Kills guests with their descendants, and returns each one's stacks.
///
/// All are read before any is killed: the death of one rank wakes those that wait for it.
pub(super) async fn evict(guests: Vec<(GuestId, Process)>) -> Vec<(GuestId, String)> {
    let (mut texts, mut unread, mut doomed) = (Vec::new(), Vec::new(), Vec::new());
    for &(id, process) in &guests {
        let family: Vec<_> = [process].into_iter().chain(process.descendants()).collect();
        let read = stacks::read(&family, STACKS_ON_TIMEOUT).await;
        texts.push((id, read.text));
        unread.extend(read.unread);
        doomed.extend(family);
    }
    doomed.extend(guests.iter().flat_map(|(_, process)| process.descendants()));
    if !unread.is_empty() {
        for process in unread {
            abort(process);
        }
        sleep(LAST_WORDS).await;
    }
    for process in doomed {
        process.signal(Signal::KILL);
    }
    texts
}
