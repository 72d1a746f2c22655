//! What differs between systems for files: private folders, links and path names.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use tempfile::{Builder, TempDir};

/// What separates the entries of `PYTHONPATH`.
pub(crate) const LIST_SEPARATOR: &str = ":";
/// A socket's whole path must fit in about 100 bytes.
const LONGEST_TEMP: usize = 70;

/// A temporary folder that other users cannot enter.
pub(crate) fn private_folder(prefix: &str) -> io::Result<TempDir> {
    let temp = Some(std::path::absolute(env::temp_dir())?)
        .filter(|temp| temp.as_os_str().len() <= LONGEST_TEMP && temp.is_dir());
    Builder::new()
        .prefix(prefix)
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(temp.unwrap_or_else(|| "/tmp".into()))
}

/// Makes a file or folder that will not change appear at `place` too.
pub(crate) fn mirror(original: &Path, place: &Path) -> io::Result<()> {
    symlink(original, place)
}

/// Where Python 3.`minor` may look for `site-packages`, within `PYTHONUSERBASE`.
pub(crate) fn user_libraries(minor: u8) -> [String; 3] {
    // The last is for the framework builds of macOS.
    [format!("lib/python3.{minor}"), format!("lib/python3.{minor}t"), "lib/python".into()]
}

/// Undoes Python's `os.fsencode`.
pub(crate) fn decode(bytes: Vec<u8>) -> OsString {
    OsString::from_vec(bytes)
}

/// The path with `/` as its separator, as ids and reports have it.
pub(crate) fn with_slashes(path: &Path) -> PathBuf {
    path.into()
}
