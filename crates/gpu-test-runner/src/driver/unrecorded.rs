//! Keeps `--lf` from forgetting a failure that no pytest has lived to record, as at a deadline.
//!
//! This only adds to the records of `_plugin/last_failed.py`. Clearing a failure is left to pytest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use gpu_test_report::Test;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Whether `--lf` has to run the test. One that was cut off may have hung.
pub(super) fn is_to_rerun(test: &Test) -> bool {
    // pytest does not know the numbers that tell repeated ids apart.
    let is_numbered = test.id.rsplit_once(" #").is_some_and(|(_, end)| end.parse::<u32>().is_ok());
    (test.outcome.is_failure() || test.was_cut_off()) && !is_numbered
}

/// `cache` is pytest's `cache_dir`.
pub(super) fn add(cache: &Path, suite: &str, ids: BTreeSet<String>) -> io::Result<()> {
    let [shared_file, by_suite_file] =
        ["v/cache/lastfailed", "v/gpu-test/lastfailed"].map(|key| cache.join(key));
    let mut shared: BTreeMap<String, bool> = read(&shared_file);
    let mut by_suite: BTreeMap<String, BTreeSet<String>> = read(&by_suite_file);
    let own = by_suite.entry(suite.into()).or_default();
    if ids.is_subset(own) {
        return Ok(());
    }
    if fs::create_dir(cache).is_ok() {
        fs::write(cache.join(".gitignore"), "*\n")?;
    }
    own.extend(ids.iter().cloned());
    shared.extend(ids.into_iter().map(|id| (id, true)));
    write(&by_suite_file, &by_suite)?;
    write(&shared_file, &shared)
}

/// As in pytest, a record that cannot be read is empty.
fn read<T: DeserializeOwned + Default>(path: &Path) -> T {
    fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}

fn write(path: &Path, record: &impl Serialize) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    gpu_test_files::write(path, |file| Ok(serde_json::to_writer_pretty(file, record)?))
}
