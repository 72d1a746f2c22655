//! What test processes write: to their stdout and stderr, and to pytest's capture files.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use gpu_test_ci::declared_secrets;
use gpu_test_process::{Excerpt, Output, break_line};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::unreported::FailedSummaries;
use super::{Outbox, sleep_until_if_any};
use crate::Event;
use crate::protocol::CaptureFiles;

/// The most bytes that one read takes from the pipe.
const CHUNK: usize = 1 << 16;
/// How many bytes are kept of each stream of a failed test.
const KEPT: usize = 64_000;
/// Output waits this long before it is shown. If a crash follows, the failure shows it instead.
const DELAY: Duration = Duration::from_millis(500);

/// The stdout and stderr of one process tree.
pub(super) struct UncapturedOutput {
    /// Whether output is dropped and not shown.
    pub(super) is_muted: bool,
    /// `None` unless this is a job's output.
    pub(super) summaries: Option<FailedSummaries>,
    /// `None` once every writer has closed the pipe.
    pipe: Option<Output>,
    /// Output that waits for the messages sent before it, which tell whose output it is.
    unassigned: Vec<u8>,
    /// The output since the latest test began.
    recent: Excerpt,
    unshown: Vec<u8>,
    /// How much of `unshown` has been searched for lines that declare a secret.
    searched: usize,
    /// When `unshown` is to be shown.
    due: Option<Instant>,
}

impl UncapturedOutput {
    pub(super) fn new(pipe: Output) -> Self {
        Self {
            is_muted: false,
            summaries: None,
            pipe: Some(pipe),
            unassigned: Vec::with_capacity(CHUNK),
            recent: Excerpt::new(KEPT),
            unshown: Vec::new(),
            searched: 0,
            due: None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Waits until output has been read or is due. The caller then handles the messages that have
    /// arrived, and only after that calls [`Self::show_due`]. Safe to cancel.
    pub(super) async fn wait(&mut self) {
        let Some(pipe) = &mut self.pipe else { return sleep_until_if_any(self.due).await };
        tokio::select! {
            biased;
            () = sleep_until_if_any(self.due) => {}
            read = pipe.read_buf(&mut self.unassigned) => {
                self.pipe.take_if(|_| !matches!(read, Ok(1..)));
            }
        }
    }

    pub(super) fn on_test_started(&mut self) {
        self.recent = Excerpt::new(KEPT);
    }

    /// Says whether what is written from now on comes from no session that reports.
    pub(super) fn set_unreported(&mut self, is_unreported: bool) {
        if self.summaries.get_or_insert_default().is_unreported != is_unreported {
            self.drain();
            self.summaries.get_or_insert_default().is_unreported = is_unreported;
        }
    }

    /// The output since the latest test began, including what is still in the pipe.
    pub(super) fn recent(&mut self) -> String {
        self.drain();
        self.recent.text()
    }

    fn drain(&mut self) {
        if let Some(pipe) = &mut self.pipe {
            pipe.read_now(&mut self.unassigned);
        }
        self.assign();
    }

    /// Shows whole lines, if they are due or many. Only a very long line is broken.
    ///
    /// A secret that a line declares does not wait, since the next failure may quote it.
    pub(super) async fn show_due<U>(&mut self, outbox: &Outbox<U>) {
        self.assign();
        let new = &self.unshown[self.searched..];
        let whole =
            new.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map_or(0, |at| at + 1);
        for secret in declared_secrets(&String::from_utf8_lossy(&new[..whole])) {
            outbox.emit(Event::Secret(secret)).await;
        }
        self.searched += whole;
        if self.unshown.len() <= KEPT && self.due.is_none_or(|due| Instant::now() < due) {
            return;
        }
        let is_too_long = self.unshown.len() - self.searched > KEPT;
        let end = if is_too_long { break_line(&mut self.unshown) } else { self.searched };
        self.show(end, outbox).await;
    }

    pub(super) async fn show_rest<U>(&mut self, outbox: &Outbox<U>) {
        self.show(self.unshown.len(), outbox).await;
    }

    async fn show<U>(&mut self, length: usize, outbox: &Outbox<U>) {
        self.due = None;
        self.searched = 0;
        let text = String::from_utf8_lossy(self.unshown.drain(..length).as_slice()).into_owned();
        if !self.is_muted && !text.trim().is_empty() {
            outbox.emit(Event::Output(text)).await;
        }
    }

    /// Counts the output that has been read as the latest test's.
    fn assign(&mut self) {
        if !self.unassigned.is_empty() {
            if let Some(summaries) = &mut self.summaries {
                summaries.search(&self.unassigned);
            }
            self.recent.push(&self.unassigned);
            self.unshown.append(&mut self.unassigned);
            self.due.get_or_insert_with(|| Instant::now() + DELAY);
        }
    }
}

/// What pytest has captured of the running test.
pub(super) fn read_captured(files: &CaptureFiles) -> String {
    let mut text = String::new();
    for (path, name) in [(&files.stdout, "stdout"), (&files.stderr, "stderr")] {
        if let Some(captured) = ends_of(path).filter(|captured| !captured.trim().is_empty()) {
            let _ = writeln!(text, "---- Captured {name} ----\n{}", captured.trim_end());
        }
    }
    text
}

/// A test may have filled the files with gigabytes, so they do not wait for the suite's end.
pub(super) fn remove_captured(files: &CaptureFiles) {
    for path in [&files.stdout, &files.stderr] {
        let _ = fs::remove_file(path);
    }
}

/// Reads only the ends of a file: a test that printed until it timed out may have written
/// gigabytes.
pub(super) fn ends_of(path: &Path) -> Option<String> {
    let mut file = File::open(path).ok()?;
    let length = usize::try_from(file.metadata().ok()?.len()).ok()?;
    let mut head = Vec::new();
    (&file).take(2 * KEPT as u64).read_to_end(&mut head).ok()?;
    let mut tail = vec![0; length.saturating_sub(head.len()).min(KEPT)];
    let start = length - tail.len();
    file.seek(SeekFrom::Start(start as u64)).ok()?;
    file.read_exact(&mut tail).ok()?;
    let mut excerpt = Excerpt::new(KEPT);
    excerpt.push(&head);
    excerpt.skip(start.saturating_sub(head.len()));
    excerpt.push(&tail);
    Some(excerpt.text())
}

/// `captured` is what a test printed, which may be data that only looks like a declaration. So a value
/// that is too short to mask everywhere does not count.
pub(super) async fn declare_secrets<U>(captured: &str, outbox: &Outbox<U>) {
    for secret in declared_secrets(captured) {
        if secret.len() >= gpu_test_ci::MIN_SECRET_BYTES {
            outbox.emit(Event::Secret(secret)).await;
        }
    }
}
