//! Keeps pytest's record of failed tests, for `--lf`. A worker would record only its own tests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gpu_test_report::{Outcome, Test};

pub(super) struct LastFailed {
    path: PathBuf,
    failed: BTreeMap<String, bool>,
    changed: bool,
}

impl LastFailed {
    pub(super) fn load(cache: &Path) -> Self {
        let path = cache.join("v/cache/lastfailed");
        let failed = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, failed: failed.unwrap_or_default(), changed: false }
    }

    /// If a file is on record as failed and has now been collected, its tests take over the record.
    pub(super) fn collected(&mut self, ids: &[String]) {
        let tests = ids.iter().filter_map(|id| Some((id.split_once("::")?.0, id)));
        let tests: Vec<_> = tests.filter(|&(file, _)| self.failed.contains_key(file)).collect();
        for (file, id) in tests {
            self.failed.remove(file);
            self.failed.insert(id.clone(), true);
            self.changed = true;
        }
    }

    pub(super) fn finished(&mut self, test: &Test) {
        if test.outcome.is_failure() {
            self.changed |= self.failed.insert(test.id.clone(), true).is_none();
        } else if test.outcome != Outcome::Unfinished {
            self.changed |= self.failed.remove(&test.id).is_some();
        }
    }

    pub(super) fn save(&self) -> io::Result<()> {
        let Some(folder) = self.path.parent().filter(|_| self.changed) else { return Ok(()) };
        fs::create_dir_all(folder)?;
        fs::write(&self.path, serde_json::to_vec_pretty(&self.failed)?)
    }
}
