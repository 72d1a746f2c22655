//! Names, modes and links on Windows.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::windows::fs::{FileTypeExt, symlink_dir, symlink_file};
use std::path::Path;

/// Windows tells links to folders from links to files. An archive records which in the mode.
const TO_FOLDER: u32 = 0o755;
const TO_FILE: u32 = 0o644;

/// Whether a path component is an ordinary name, which cannot lead out of its folder. A colon would
/// name a drive, or an alternate stream of another file.
pub(crate) fn is_plain(name: &OsStr) -> bool {
    !name.as_encoded_bytes().contains(&b':')
}

pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    if mode & 0o200 != 0 {
        return Ok(());
    }
    let mut permissions = file.metadata()?.permissions();
    permissions.set_readonly(true);
    file.set_permissions(permissions)
}

pub(crate) fn folder_mode(_: &Path) -> Option<u32> {
    None
}

#[expect(clippy::unnecessary_wraps, reason = "it can fail on Unix")]
pub(crate) fn set_folder_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

/// The mode to store for a link, which [`link`] is given to recreate it.
pub(crate) fn link_mode(link: &Metadata) -> u32 {
    if link.file_type().is_symlink_dir() { TO_FOLDER } else { TO_FILE }
}

pub(crate) fn link(original: &Path, place: &Path, mode: u32) -> io::Result<()> {
    if mode == TO_FOLDER { symlink_dir(original, place) } else { symlink_file(original, place) }
}
