//! Names, modes and links on Unix.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

/// Whether a path component is an ordinary name, which cannot lead out of its folder.
pub(crate) fn is_plain(_name: &OsStr) -> bool {
    true
}

pub(crate) fn set_mode(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode & 0o777))
}

pub(crate) fn folder_mode(path: &Path) -> Option<u32> {
    Some(path.symlink_metadata().ok().filter(Metadata::is_dir)?.permissions().mode())
}

/// Keeps the sticky and set-group-id bits, by which a group shares a folder.
pub(crate) fn set_folder_mode(path: &Path, mode: u32) -> io::Result<()> {
    std::fs::set_permissions(path, Permissions::from_mode(mode & 0o3777))
}

/// The mode to store for a link, which [`link`] is given to recreate it.
pub(crate) fn link_mode(link: &Metadata) -> u32 {
    link.permissions().mode()
}

pub(crate) fn link(original: &Path, place: &Path, _mode: u32) -> io::Result<()> {
    symlink(original, place)
}
