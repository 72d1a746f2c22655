//! Moving and removing files, without ever following a link out of the workspace.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::{At, Error};
use crate::system;

/// Whether `path` is a folder, and not a link to one.
pub(crate) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// Lists a folder's entries. The list is empty if `folder` is missing, a file or a link.
pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    if !is_folder(folder) {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(folder).at(folder)?.map(|entry| Ok(entry?.path()));
    paths.collect::<io::Result<_>>().at(folder)
}

/// Removes a file, a link or a whole folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    let folder = is_folder(path);
    match if folder { fs::remove_dir_all(path) } else { system::unlink(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Some tools leave read-only folders. Removing the entries one by one also lets the error
        // name the file that cannot be removed.
        Err(_) if folder => {
            let _ = system::make_writable(path);
            entries(path)?.iter().try_for_each(|entry| remove(entry))?;
            fs::remove_dir(path).at(path)
        }
        other => other.at(path),
    }
}

/// Removes from `folder` everything that is not one of the folders `kept`, or on the way to one.
pub(crate) fn remove_all_but(folder: &Path, kept: &[PathBuf]) -> Result<(), Error> {
    for entry in entries(folder)? {
        if !is_folder(&entry) || !kept.iter().any(|path| path.starts_with(&entry)) {
            remove(&entry)?;
        } else if !kept.contains(&entry) {
            remove_all_but(&entry, kept)?;
        }
    }
    Ok(())
}

/// Moves `from` in place of `to`.
pub(crate) fn replace(from: &Path, to: &Path) -> Result<(), Error> {
    remove(to)?;
    to.parent().map_or(Ok(()), fs::create_dir_all).at(to)?;
    fs::rename(from, to).at(from)
}

/// The relative path from the folder `from` to `to`. Both must be absolute.
pub(crate) fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| OsStr::new("..")).chain(to.iter().skip(shared)).collect()
}

/// Returns the path that `url` names, if it is on this machine. `host:path` is an SSH address.
pub(crate) fn local_path(url: &str) -> Option<&Path> {
    // Test for an absolute path first, since `C:/project` would look like an SSH address.
    let absolute = Path::new(url.strip_prefix("file:///").unwrap_or(url));
    match url.strip_prefix("file://") {
        _ if absolute.is_absolute() => Some(absolute),
        Some(path) => Some(Path::new(path)),
        None if url.split('/').next().is_some_and(|first| first.contains(':')) => None,
        None => Some(Path::new(url)),
    }
}
