//! A log for each rank of a suite's distributed tests: `logs/SUITE.rank-N.log`.

use std::collections::HashMap;

use crate::store::{LogFile, ResultsFolder};

pub(super) struct RankLogs<'a> {
    out: &'a ResultsFolder,
    suite: &'a str,
    /// Each rank's log, with the test that wrote to it last.
    logs: HashMap<usize, (LogFile<'a>, String)>,
}

impl<'a> RankLogs<'a> {
    pub(super) fn new(out: &'a ResultsFolder, suite: &'a str) -> Self {
        Self { out, suite, logs: HashMap::new() }
    }

    pub(super) fn write(&mut self, rank: usize, test: String, lines: &str) {
        let (log, latest) = self.logs.entry(rank).or_insert_with(|| {
            (LogFile::new(self.out, &format!("{}.rank-{rank}", self.suite)), String::new())
        });
        if *latest != test {
            log.write(&format!("==== {test}"));
            *latest = test;
        }
        log.write(lines);
    }
}
