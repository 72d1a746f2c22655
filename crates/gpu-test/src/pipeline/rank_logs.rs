//! A log for each rank of a suite's distributed tests: `logs/SUITE.rank-N.log`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::log_file::LogFile;

pub(super) struct RankLogs {
    out: PathBuf,
    prefix: String,
    /// Each with the test that wrote to it last.
    logs: HashMap<usize, (LogFile, String)>,
}

impl RankLogs {
    /// An earlier run's are removed, since this one may have fewer ranks.
    pub(super) fn new(out: &Path, suite: &str) -> Self {
        let prefix = format!("{suite}.rank-");
        for entry in fs::read_dir(out.join("logs")).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let rank = name.to_str().and_then(|n| n.strip_prefix(&prefix)?.strip_suffix(".log"));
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
