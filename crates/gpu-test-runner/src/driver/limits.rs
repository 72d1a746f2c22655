//! Bounds on a whole suite's text, so that a flood fills neither the log nor memory.

use std::collections::HashSet;

use gpu_test_process::Excerpt;
use gpu_test_report::Attempt;

use crate::Event;
use crate::protocol::Progress;

const LIVE_BYTES: usize = 4_000_000;
const HELD_BYTES: usize = 256_000;
const DETAIL_BYTES: usize = 16_000_000;
const BRIEF_BYTES: usize = 400;

const LIMIT_NOTICE: &str = "\n[... 4 MB shown; the end of the output follows the last test ...]";

/// Filters the events that come straight from test processes.
#[derive(Default)]
pub(super) struct EventFilter {
    output_shown: usize,
    /// The ends of the output that came after the limit.
    output_held: Option<Excerpt>,
    has_header: bool,
    footers_and_warnings: HashSet<String>,
}

impl EventFilter {
    /// Returns the event if it is to be passed on now. Output is passed on up to a limit. Every
    /// worker sends a header and a footer, of which the first header counts, and each distinct
    /// footer or warning.
    pub(super) fn apply(&mut self, mut event: Event) -> Option<Event> {
        if let Event::Output(lines) = &mut event {
            if let Some(held) = &mut self.output_held {
                held.push(lines.as_bytes());
                return None;
            }
            self.output_shown += lines.len();
            if self.output_shown >= LIVE_BYTES {
                lines.push_str(LIMIT_NOTICE);
                self.output_held = Some(Excerpt::new(HELD_BYTES));
            }
        }
        let is_repeat = match &event {
            Event::Footer(text) | Event::Warning(text) => {
                !self.footers_and_warnings.insert(text.clone())
            }
            Event::Header(_) => std::mem::replace(&mut self.has_header, true),
            _ => false,
        };
        if is_repeat { None } else { Some(event) }
    }

    /// The output that was held back, if any.
    pub(super) fn rest(&self) -> Option<Event> {
        Some(self.output_held.as_ref()?.text()).filter(|text| !text.is_empty()).map(Event::Output)
    }
}

/// Keeps the text of failures whole until there is too much, and then only the ends of each text.
#[derive(Default)]
pub(super) struct DetailLimit {
    kept: usize,
}

impl DetailLimit {
    /// Applies the limit to the attempts in a message that are kept until the suite is over.
    pub(super) fn apply_to_all(&mut self, progress: &mut Progress) {
        if let Progress::Finished { last, earlier, .. } = progress {
            earlier.iter_mut().chain([last]).for_each(|attempt| self.apply(attempt));
        } else if let Progress::Uncollected { attempt, .. } = progress {
            self.apply(attempt);
        }
    }

    pub(super) fn apply(&mut self, attempt: &mut Attempt) {
        for text in [&mut attempt.message, &mut attempt.traceback, &mut attempt.output] {
            let Some(text) = text else { continue };
            self.kept += text.len();
            if self.kept > DETAIL_BYTES {
                *text = Excerpt::of(text, BRIEF_BYTES);
            }
        }
    }
}
