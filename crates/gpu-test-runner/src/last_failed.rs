//! pytest's record of failed tests, for `--lf`. Each worker would write only its own share of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use gpu_test_report::{Outcome, Test};

pub(crate) struct LastFailed {
    path: PathBuf,
    failed: BTreeMap<String, bool>,
    changed: bool,
}

impl LastFailed {
    pub(crate) fn load(cache: &Path) -> Self {
        let path = cache.join("v/cache/lastfailed");
        let failed = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Self { path, failed: failed.unwrap_or_default(), changed: false }
    }

    /// A file that could not be collected, and now can, passes its mark on to its tests.
    pub(crate) fn collected(&mut self, ids: &[String]) {
        let file = |id: &str| id.split_once("::").map(|(file, _)| file.to_owned());
        let heirs = ids.iter().filter_map(|id| Some((file(id)?, id)));
        let heirs: Vec<_> = heirs.filter(|(file, _)| self.failed.contains_key(file)).collect();
        for (file, id) in heirs {
            self.failed.remove(&file);
            self.failed.insert(id.clone(), true);
            self.changed = true;
        }
    }

    pub(crate) fn finished(&mut self, test: &Test) {
        if test.outcome.is_failure() {
            self.changed |= self.failed.insert(test.id.clone(), true).is_none();
        } else if test.outcome != Outcome::Unfinished {
            self.changed |= self.failed.remove(&test.id).is_some();
        }
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        let Some(folder) = self.path.parent().filter(|_| self.changed) else { return Ok(()) };
        fs::create_dir_all(folder)?;
        fs::write(&self.path, serde_json::to_vec_pretty(&self.failed)?)
    }
}
