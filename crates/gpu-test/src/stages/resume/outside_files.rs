//! The files outside the project that a suite has turned out to use, as by a link or by `pythonpath`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use gpu_test_report::Suite;
use path_clean::clean;

use crate::base::digest;
use crate::repository;

/// A larger file counts by its size and its time, and is not read.
const MAX_BYTES: u64 = 4 << 20;

/// When a suite's run began, and its tests.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub(crate) of_run: SystemTime,
    pub(crate) of_tests: SystemTime,
}

/// Leaves out what the tests have generated, as torch does with a module. So too an extension that set-up
/// has built from the project's files, since no two builds are the same.
pub(crate) fn digests(names: &[String], start: Start) -> BTreeMap<String, String> {
    let root = repository::current_root();
    let is_older = |name: &&String| {
        let file = root.join(name);
        let is_built = file.extension().is_some_and(|it| it == "so" || it == "pyd");
        let limit = if is_built { start.of_run } else { start.of_tests };
        file.metadata().and_then(|it| it.modified()).is_ok_and(|time| time < limit)
    };
    names.iter().filter(is_older).map(|name| (name.clone(), digest_of(name))).collect()
}

/// The shell scripts outside the project that a command names.
pub(crate) fn in_command(command: &str, folder: &Path) -> Vec<String> {
    let root = repository::current_root();
    let real_root = dunce::canonicalize(&root).unwrap_or_else(|_| root.clone());
    let words = command.split(|it: char| it.is_whitespace() || "\"';&|()".contains(it));
    let name_of = |word: &str| {
        let file = clean(folder.join(word));
        let is_script = file.extension().is_some_and(|extension| extension == "sh");
        // A link in the project and a neighbour of the project move with it.
        let neighbour = root.parent().and_then(|parent| file.strip_prefix(parent).ok());
        let beside = neighbour.map_or(file.clone(), |rest| Path::new("..").join(rest));
        let name = file.strip_prefix(&root).unwrap_or(&beside);
        let is_inside =
            || dunce::canonicalize(&file).is_ok_and(|real| real.starts_with(&real_root));
        (is_script && !is_inside()).then(|| name.to_string_lossy().into())
    };
    words.filter_map(name_of).collect()
}

/// Names those of `earlier` that are not as they were.
pub(super) fn changed(earlier: &Suite) -> impl Iterator<Item = String> {
    let changed = earlier.outside_files.iter().filter(|(name, was)| digest_of(name) != **was);
    changed.map(|(name, _)| format!("the file {name}"))
}

fn digest_of(name: &str) -> String {
    let path = repository::current_root().join(name);
    let state = match path.metadata() {
        Ok(found) if found.is_file() && found.len() > MAX_BYTES => {
            Some(format!("{} {:?}", found.len(), found.modified().ok()).into_bytes())
        }
        Ok(found) if found.is_file() => fs::read(path).ok(),
        _ => None,
    };
    digest::brief(state)
}
