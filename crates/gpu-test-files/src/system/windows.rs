//! Windows, where the standard library knows neither a file's hard links nor its owner.

use std::fs::{File, Metadata};

pub(crate) fn has_other_names(_: &Metadata) -> bool {
    false
}

pub(crate) fn copy_owner(_: &Metadata, _: &File) {}
