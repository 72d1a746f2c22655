//! What one worker writes: to its stdout and stderr, and to pytest's capture files.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use gpu_test_process::Excerpt;
use tokio::time::Instant;

use crate::protocol::settings::CaptureFiles;

/// Bytes kept of each stream of a failed test.
const KEPT: usize = 64_000;
/// Output waits this long before it is shown. If a crash follows, the failure shows it instead.
const DELAY: Duration = Duration::from_millis(500);

/// A worker's uncaptured output.
pub(crate) struct Uncaptured {
    recent: Excerpt,
    unshown: Vec<u8>,
    due: Option<Instant>,
}

impl Uncaptured {
    pub(crate) fn new() -> Self {
        Self { recent: Excerpt::new(KEPT), unshown: Vec::new(), due: None }
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.recent.push(bytes);
        self.unshown.extend_from_slice(bytes);
        self.due.get_or_insert_with(|| Instant::now() + DELAY);
    }

    /// When [`Self::take_lines`] should next be called.
    pub(crate) fn due(&self) -> Option<Instant> {
        self.due
    }

    pub(crate) fn is_full(&self) -> bool {
        self.unshown.len() > KEPT
    }

    /// The whole lines not yet shown. Only a very long line is broken, between words if possible.
    pub(crate) fn take_lines(&mut self) -> String {
        let after =
            |wanted: fn(&u8) -> bool| self.unshown.iter().rposition(wanted).map(|at| at + 1);
        let mut end = after(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(0);
        if self.unshown.len() - end > KEPT {
            let word = after(u8::is_ascii_whitespace).filter(|&word| word > end);
            end = word.unwrap_or(self.unshown.len());
        }
        self.due = None;
        String::from_utf8_lossy(self.unshown.drain(..end).as_slice()).into_owned()
    }

    pub(crate) fn take_rest(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.unshown)).into_owned()
    }

    pub(crate) fn forget_recent(&mut self) {
        self.recent = Excerpt::new(KEPT);
    }

    pub(crate) fn recent(&self) -> String {
        self.recent.text()
    }
}

/// What pytest had captured when its process ended. The files are removed.
pub(crate) fn take_captured(files: &CaptureFiles) -> String {
    let mut text = String::new();
    for (path, name) in [(&files.stdout, "stdout"), (&files.stderr, "stderr")] {
        if let Some(captured) = ends_of(path).filter(|captured| !captured.trim().is_empty()) {
            let _ = writeln!(text, "---- Captured {name} ----\n{}", captured.trim_end());
        }
        let _ = fs::remove_file(path);
    }
    text
}

/// Reads only the ends: a test that printed until it timed out may have written gigabytes.
fn ends_of(path: &Path) -> Option<String> {
    let mut file = File::open(path).ok()?;
    let length = usize::try_from(file.metadata().ok()?.len()).ok()?;
    let (mut head, mut excerpt) = (Vec::new(), Excerpt::new(KEPT));
    (&file).take(2 * KEPT as u64).read_to_end(&mut head).ok()?;
    excerpt.push(&head);
    let mut tail = vec![0; length.saturating_sub(head.len()).min(KEPT)];
    let start = length - tail.len();
    file.seek(SeekFrom::Start(start as u64)).ok()?;
    file.read_exact(&mut tail).ok()?;
    excerpt.skip(start.saturating_sub(head.len()));
    excerpt.push(&tail);
    Some(excerpt.text())
}
