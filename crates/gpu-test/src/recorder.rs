//! Takes one suite's events to the journal, the log and the console, with secrets masked.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use gpu_test_ci::Secrets;
use gpu_test_report::{Journal, Record, printable};
use gpu_test_runner::Event;

use crate::console::{self, Console};

pub(crate) struct Recorder<'a> {
    suite: usize,
    secrets: &'a Secrets,
    journal: &'a mut Journal,
    console: &'a mut Console,
    log: Option<File>,
}

impl<'a> Recorder<'a> {
    /// `suite` is an index into the journal's results.
    pub(crate) fn new(
        suite: usize,
        out: &Path,
        secrets: &'a Secrets,
        journal: &'a mut Journal,
        console: &'a mut Console,
    ) -> Self {
        let logs = out.join("logs");
        let path = logs.join(format!("{}.log", journal.results().suites[suite].name));
        let log = fs::create_dir_all(logs).and_then(|()| File::create(&path));
        let log = log.inspect_err(|error| {
            console.warning(&format!("cannot write {}: {error}", path.display()));
        });
        Self { suite, secrets, journal, log: log.ok(), console }
    }

    pub(crate) fn record(&mut self, mut event: Event) {
        self.mask(&mut event);
        self.console.event(&event);
        if let (Some(log), Some(entry)) = (&mut self.log, console::log_entry(&event)) {
            let _ = log.write_all(format!("{}\n", printable(&entry).trim_end()).as_bytes());
        }
        let record = match event {
            Event::Collected(ids) => Record::Expected(ids),
            Event::Started(id) => Record::Started(id),
            Event::Finished(test) => Record::Finished(test),
            Event::Warning(text) => Record::Warning(text),
            _ => return,
        };
        self.journal.record(self.suite, record);
    }

    fn mask(&self, event: &mut Event) {
        let mask = |text: &mut String| {
            if let Cow::Owned(masked) = self.secrets.mask(text) {
                *text = masked;
            }
        };
        match event {
            Event::Collected(ids) => ids.iter_mut().for_each(mask),
            Event::Retrying(test) | Event::Finished(test) => test.edit_text(mask),
            Event::Started(text)
            | Event::Slow { what: text, .. }
            | Event::Output(text)
            | Event::Header(text)
            | Event::Footer(text)
            | Event::Warning(text)
            | Event::Note(text) => mask(text),
            _ => {}
        }
    }
}
