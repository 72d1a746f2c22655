//! Keeps the record of failed tests for `--lf`. A worker would record only its own tests.
//!
//! pytest has one record for all suites and variants, in which one's pass would clear another's
//! failure. So a second file says whose each failure is, and `_plugin/last_failed.py` reads both.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use gpu_test_report::{Outcome, Test};
use serde::Serialize;
use serde::de::DeserializeOwned;

const SHARED: &str = "v/cache/lastfailed";
const BY_SUITE: &str = "v/gpu-test/lastfailed";

pub(super) struct LastFailed {
    cache: PathBuf,
    suite: String,
    own: BTreeSet<String>,
    of_other_suites: BTreeMap<String, BTreeSet<String>>,
    /// The failures that plain pytest recorded, which may be any suite's.
    unowned: BTreeSet<String>,
    /// What has failed in this run, which the pass of a test with the same id does not clear.
    failed_now: BTreeSet<String>,
    has_changed: bool,
}

impl LastFailed {
    pub(super) fn load(cache: &Path, suite: &str) -> Self {
        let mut by_suite: BTreeMap<String, BTreeSet<String>> = read(&cache.join(BY_SUITE));
        let shared: BTreeMap<String, bool> = read(&cache.join(SHARED));
        let is_unowned = |id: &String| by_suite.values().all(|ids| !ids.contains(id));
        Self {
            cache: cache.into(),
            suite: suite.into(),
            unowned: shared.into_keys().filter(is_unowned).collect(),
            own: by_suite.remove(suite).unwrap_or_default(),
            of_other_suites: by_suite,
            failed_now: BTreeSet::new(),
            has_changed: false,
        }
    }

    /// If a file is on record as failed and has now been collected, its tests take over the record.
    pub(super) fn collected(&mut self, ids: &[String]) {
        let mut tests: Vec<_> =
            ids.iter().filter_map(|id| Some((id.split_once("::")?.0, id))).collect();
        tests.retain(|&(file, _)| self.own.contains(file) || self.unowned.contains(file));
        for (file, id) in tests {
            self.clear(file);
            self.add(node_id(id));
        }
    }

    /// A test that is skipped or unfinished stays on record, since it has not been shown to work.
    /// One that was cut off may have hung, and is added.
    pub(super) fn finished(&mut self, test: &Test) {
        let id = node_id(&test.id);
        let is_inconclusive = matches!(test.outcome, Outcome::Skipped | Outcome::Unfinished);
        if test.outcome.is_failure() || (test.outcome == Outcome::Unfinished && test.attempts > 0) {
            self.failed_now.insert(id.into());
            self.add(id);
        } else if !is_inconclusive && !self.failed_now.contains(id) {
            self.clear(id);
        }
    }

    pub(super) fn save(&self) -> io::Result<()> {
        if !self.has_changed {
            return Ok(());
        }
        let mut by_suite: BTreeMap<_, _> = self.of_other_suites.iter().collect();
        by_suite.insert(&self.suite, &self.own);
        let all = by_suite.values().copied().flatten().chain(&self.unowned);
        write(&self.cache.join(BY_SUITE), &by_suite)?;
        write(&self.cache.join(SHARED), &all.map(|id| (id, true)).collect::<BTreeMap<_, _>>())
    }

    fn add(&mut self, id: &str) {
        self.has_changed |= self.own.insert(id.into());
    }

    fn clear(&mut self, id: &str) {
        self.has_changed |= self.own.remove(id);
        self.has_changed |= self.unowned.remove(id);
    }
}

/// pytest's own id, without the ` #2` that we add to a repeated one.
fn node_id(id: &str) -> &str {
    match id.rsplit_once(" #") {
        Some((node_id, count)) if count.parse::<usize>().is_ok() => node_id,
        _ => id,
    }
}

/// As for pytest, a record that cannot be read is an empty one.
fn read<T: DeserializeOwned + Default>(path: &Path) -> T {
    fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn write(path: &Path, record: &impl Serialize) -> io::Result<()> {
    gpu_test_files::write(path, |file| Ok(serde_json::to_writer_pretty(file, record)?))
}
