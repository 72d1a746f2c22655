//! Who owns a repository, on Unix.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
pub(crate) use std::os::unix::fs::symlink;
use std::path::Path;

/// Whether another user owns the repository at `root`, so that git would refuse to use it.
pub(crate) fn is_foreign(root: &Path) -> bool {
    let me = rustix::process::geteuid().as_raw();
    let owner = |path: &Path| fs::metadata(path).map(|metadata| metadata.uid());
    owner(&root.join(".git")).is_ok_and(|uid| uid != me || owner(root).is_ok_and(|uid| uid != me))
}

/// `path` as a value of `safe.directory`.
pub(crate) fn safe_directory(path: &Path) -> OsString {
    path.into()
}
