//! Bounds on a whole suite's text, so that a flood fills neither the log nor memory.

use gpu_test_process::Excerpt;
use gpu_test_report::Attempt;

use crate::protocol::progress::Progress;

const LIVE_BYTES: usize = 4_000_000;
const HELD_BYTES: usize = 256_000;
const DETAIL_BYTES: usize = 16_000_000;
const BRIEF_BYTES: usize = 400;

/// Passes uncaptured output on until there is too much, and then keeps the end of it.
pub(crate) struct LiveOutput {
    passed: usize,
    held: Excerpt,
}

impl LiveOutput {
    pub(crate) fn new() -> Self {
        Self { passed: 0, held: Excerpt::new(HELD_BYTES) }
    }

    pub(crate) fn admit(&mut self, mut lines: String) -> Option<String> {
        if self.passed >= LIVE_BYTES {
            self.held.push(lines.as_bytes());
            return None;
        }
        self.passed += lines.len();
        if self.passed >= LIVE_BYTES {
            lines.push_str("\n[... 4 MB shown; the end of the output follows the last test ...]");
        }
        Some(lines)
    }

    pub(crate) fn rest(&self) -> Option<String> {
        Some(self.held.text()).filter(|text| !text.is_empty())
    }
}

/// Keeps failures whole until there are too many, and then only the ends of each.
#[derive(Default)]
pub(crate) struct Details {
    kept: usize,
}

impl Details {
    pub(crate) fn admit_all(&mut self, progress: &mut Progress) {
        match progress {
            Progress::Finished { last, earlier } => {
                earlier.iter_mut().chain([last]).for_each(|attempt| self.admit(attempt));
            }
            Progress::Uncollected { attempt, .. } => self.admit(attempt),
            Progress::Collecting { .. }
            | Progress::Started { .. }
            | Progress::TimeLimit { .. }
            | Progress::Failing { .. }
            | Progress::Halted { .. }
            | Progress::InternalError { .. }
            | Progress::Done { .. } => {}
        }
    }

    pub(crate) fn admit(&mut self, attempt: &mut Attempt) {
        for text in [&mut attempt.message, &mut attempt.traceback, &mut attempt.output] {
            let Some(text) = text else { continue };
            self.kept += text.len();
            if self.kept > DETAIL_BYTES {
                *text = Excerpt::of(text, BRIEF_BYTES);
            }
        }
    }
}
