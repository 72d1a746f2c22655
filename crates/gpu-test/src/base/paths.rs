//! Paths as reports and commands show them, and what a file's name tells.

use std::path::{MAIN_SEPARATOR, Path};

/// The file in a results folder that lists what gpu-test has written there.
pub(crate) const OWN_FILES: &str = "gpu-test-files.json";

/// The path as git and pytest write it on every system.
pub(crate) fn with_slashes(path: impl AsRef<Path>) -> String {
    path.as_ref().to_string_lossy().replace(MAIN_SEPARATOR, "/")
}

pub(crate) fn is_python(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "py")
}

/// The part of a test's id before the first `::`, or all of an id that has none.
pub(crate) fn file_of(id: &str) -> &str {
    id.split_once("::").map_or(id, |(file, _)| file)
}
