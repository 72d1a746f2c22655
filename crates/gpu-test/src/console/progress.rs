//! How far a suite has come.

use std::time::{Duration, Instant};

use gpu_test_report::{Counts, one_line};
use gpu_test_runner::Event;
use indicatif::ProgressBar;

use super::wording::MAX_ID_LENGTH;

/// How often a log gets a line of progress, where there is no terminal for a bar.
const LINE_INTERVAL: Duration = Duration::from_secs(15);

pub(super) struct Progress {
    /// Tells the suite from others that run at the same time.
    prefix: String,
    /// With isolation, tests are found only as their file's turn comes, so files are counted.
    by_file: bool,
    done: usize,
    total: usize,
    counts: Counts,
    running: Vec<String>,
    latest_line: Instant,
}

impl Progress {
    pub(super) fn new(prefix: String) -> Self {
        Self {
            prefix,
            by_file: false,
            done: 0,
            total: 0,
            counts: Counts::default(),
            running: Vec::new(),
            latest_line: Instant::now(),
        }
    }

    pub(super) fn update(&mut self, event: &Event) {
        match event {
            Event::Listed(files) if self.by_file => self.total += files,
            Event::Listed(files) => {
                self.by_file = true;
                self.done = 0;
                self.total = *files;
            }
            Event::Collected(_) if self.by_file => self.done += 1,
            // `done` already counts the files that could not be collected, and each pytest call of a
            // script adds its tests.
            Event::Collected(ids) => self.total = self.total.max(self.done) + ids.len(),
            Event::Started(id) if !self.running.contains(id) => self.running.push(id.clone()),
            Event::Retrying(test) => self.running.retain(|id| *id != test.id),
            Event::Finished(test) => {
                self.running.retain(|id| *id != test.id);
                self.counts.add(test);
                self.done += usize::from(!self.by_file);
            }
            _ => {}
        }
        self.done = if self.total == 0 { self.done } else { self.done.min(self.total) };
    }

    /// Returns what makes a bar show this progress, once the total is known.
    pub(super) fn drawing(&self) -> Option<impl FnOnce(&ProgressBar) + use<>> {
        let Self { done, total, .. } = *self;
        let prefix = self.describe();
        let message = one_line(&self.running.join("  "), MAX_ID_LENGTH);
        let draw = move |bar: &ProgressBar| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_prefix(prefix);
            bar.set_message(message);
        };
        if total > 0 { Some(draw) } else { None }
    }

    /// Returns a line for the log, at most once in [`LINE_INTERVAL`].
    pub(super) fn line_if_due(&mut self) -> Option<String> {
        if self.total == 0 || self.latest_line.elapsed() < LINE_INTERVAL {
            return None;
        }
        self.latest_line = Instant::now();
        Some(self.describe())
    }

    fn describe(&self) -> String {
        let unit = if self.by_file { "file " } else { "" };
        let counts = if self.counts == Counts::default() {
            String::new()
        } else {
            format!(": {}", self.counts)
        };
        format!("{}{unit}{}/{}{counts}", self.prefix, self.done, self.total)
    }
}
