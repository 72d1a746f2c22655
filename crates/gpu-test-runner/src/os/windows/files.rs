//! What differs between systems for files: private folders, links and path names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::{Builder, TempDir};

/// What separates the entries of `PYTHONPATH`.
pub(crate) const LIST_SEPARATOR: &str = ";";

/// A temporary folder. Windows keeps each user's temporary files apart.
pub(crate) fn private_folder(prefix: &str) -> io::Result<TempDir> {
    Builder::new().prefix(prefix).tempdir()
}

/// Makes a file or folder that will not change appear at `place` too. A link needs a privilege.
pub(crate) fn mirror(original: &Path, place: &Path) -> io::Result<()> {
    if !original.is_dir() {
        return fs::copy(original, place).map(drop);
    }
    fs::create_dir(place)?;
    for entry in fs::read_dir(original)? {
        let entry = entry?;
        mirror(&entry.path(), &place.join(entry.file_name()))?;
    }
    Ok(())
}

/// Where Python 3.`minor` may look for `site-packages`, within `PYTHONUSERBASE`.
pub(crate) fn user_libraries(minor: u8) -> [String; 2] {
    [format!("Python3{minor}"), format!("Python3{minor}t")]
}

/// Undoes Python's `os.fsencode`.
pub(crate) fn decode(bytes: Vec<u8>) -> OsString {
    String::from_utf8(bytes).unwrap_or_default().into()
}

/// The path with `/` as its separator, as ids and reports have it. Shells and Python accept that
/// too.
pub(crate) fn with_slashes(path: &Path) -> PathBuf {
    path.to_string_lossy().replace('\\', "/").into()
}
