//! File system operations on Windows.

use std::os::windows::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A path below which no file can exist. On Windows, anyone could create a folder `/dev/null`.
pub(crate) const NULL_DEVICE: &str = "NUL";

/// Removes a file or a link.
pub(crate) fn unlink(path: &Path) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_symlink_dir() {
        return fs::remove_dir(path);
    }
    // Git makes its objects read-only.
    if kind.is_file() {
        make_writable(path)?;
    }
    fs::remove_file(path)
}

/// Allows a file or a folder to be removed.
pub(crate) fn make_writable(path: &Path) -> io::Result<()> {
    let mut permissions = path.metadata()?.permissions();
    #[expect(clippy::permissions_set_readonly_false, reason = "it grants nobody any access here")]
    permissions.set_readonly(false);
    fs::set_permissions(path, permissions)
}

/// Always `None`: on Windows a mounted volume is a link, and removal never follows links.
pub(crate) fn mount_below(_folder: &Path) -> Option<PathBuf> {
    None
}
