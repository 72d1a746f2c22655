//! A log for each rank of a suite's distributed tests: `logs/SUITE.rank-N.log`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::store::LogFile;
use crate::store::results_dir::LOGS;

pub(super) struct RankLogs {
    out: PathBuf,
    prefix: String,
    /// Each rank's log, with the test that wrote to it last.
    logs: HashMap<usize, (LogFile, String)>,
}

impl RankLogs {
    /// Removes an earlier run's rank logs, since this run may have fewer ranks and not replace them all.
    pub(super) fn new(out: &Path, suite: &str) -> Self {
        let prefix = format!("{suite}.rank-");
        for entry in fs::read_dir(out.join(LOGS)).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let rank =
                name.to_str().and_then(|name| name.strip_prefix(&prefix)?.strip_suffix(".log"));
            if rank.is_some_and(|rank| rank.parse::<usize>().is_ok()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Self { out: out.into(), prefix, logs: HashMap::new() }
    }

    pub(super) fn write(&mut self, rank: usize, test: String, lines: &str) {
        let (log, latest) = self.logs.entry(rank).or_insert_with(|| {
            (LogFile::new(&self.out, &format!("{}{rank}", self.prefix)), String::new())
        });
        if *latest != test {
            log.write(&format!("==== {test}"));
            *latest = test;
        }
        log.write(lines);
    }
}
