//! Links and owners on Unix.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, fchown};

pub(crate) fn has_other_names(file: &Metadata) -> bool {
    file.nlink() > 1
}

/// Only root can give a file away, but any member of its group can keep that.
pub(crate) fn copy_owner(old: &Metadata, new: &File) {
    let _ = fchown(new, None, Some(old.gid()));
    let _ = fchown(new, Some(old.uid()), None);
}
