//! Moving and removing files, without ever following a link out of the workspace.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::{At, Error};

/// A folder, and not a link to one.
pub(crate) fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

/// What is in a folder. Nothing, if there is no folder.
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
    match if folder { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Some tools leave their folders read-only. Going in also finds the very file at fault.
        Err(_) if folder => {
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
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

/// The way from the folder `from` to `to`. Both are absolute.
pub(crate) fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| OsStr::new("..")).chain(to.iter().skip(shared)).collect()
}

/// A file system mounted somewhere below `folder`.
pub(crate) fn mount_below(folder: &Path) -> Option<PathBuf> {
    let table = fs::read("/proc/self/mounts").ok()?;
    let points =
        table.split(|&it| it == b'\n').filter_map(|line| line.split(|&it| it == b' ').nth(1));
    points.map(unescape).find(|point| point.starts_with(folder) && point != folder)
}

/// The kernel writes a space, a tab, a newline or a backslash as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsStr::from_bytes(&path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_read_as_the_kernel_writes_them() {
        assert_eq!(unescape(br"/data/my\040sets\134x"), Path::new(r"/data/my sets\x"));
        assert!(mount_below(Path::new("/")).is_some());
        assert_eq!(mount_below(tempfile::tempdir().unwrap().path()), None);
    }
}
