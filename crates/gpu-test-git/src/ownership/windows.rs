//! Who owns a repository, on Windows.

use std::ffi::OsString;
pub(crate) use std::os::windows::fs::symlink_file as symlink;
use std::path::Path;

/// Always false. The owner matters only to work around git before 2.38, and Git for Windows is
/// assumed to be newer.
pub(crate) fn is_foreign(_root: &Path) -> bool {
    false
}

/// `path` as a value of `safe.directory`. Git compares that as text, with forward slashes.
pub(crate) fn safe_directory(path: &Path) -> OsString {
    path.to_string_lossy().replace('\\', "/").into()
}
