//! The files outside the project that a suite has turned out to use, as by a link or by `pythonpath`.

use std::collections::BTreeMap;
use std::fs;
use std::time::SystemTime;

use gpu_test_report::Suite;

use crate::base::digest;
use crate::repository;

const MAX_BYTES: u64 = 4 << 20;

/// Leaves out what has been generated since the suite `began`, as torch does with a module.
pub(crate) fn digests(names: &[String], began: SystemTime) -> BTreeMap<String, String> {
    let root = repository::current_root();
    let is_older = |name: &&String| {
        root.join(name).metadata().and_then(|it| it.modified()).is_ok_and(|time| time < began)
    };
    names.iter().filter(is_older).map(|name| (name.clone(), digest_of(name))).collect()
}

/// Names those of `earlier` that are not as they were.
pub(super) fn changed(earlier: &Suite) -> impl Iterator<Item = String> {
    let changed = earlier.outside_files.iter().filter(|(name, was)| digest_of(name) != **was);
    changed.map(|(name, _)| format!("the file {name}"))
}

fn digest_of(name: &str) -> String {
    let path = repository::current_root().join(name);
    let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
    digest::brief(is_small.then(|| fs::read(path).ok()).flatten())
}
