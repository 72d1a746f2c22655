//! A history that is kept in a file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::{History, MAX_BYTES, NewerFormat};
use crate::base::{os, text_file};

pub(super) fn read(path: &Path) -> Result<History> {
    if !path.exists() {
        return Ok(History::default());
    }
    History::parse(&text_file::read_up_to(path, MAX_BYTES)?)
}

/// Replaces the history with what `change` makes of it. A lock makes jobs on one machine take turns,
/// and a reader never sees half a file.
pub(super) fn update(
    path: &Path,
    change: impl FnOnce(Result<History>) -> Result<History>,
) -> Result<()> {
    let path = dunce::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    fs::create_dir_all(path.parent().context("it is not a file")?)?;
    let _lock = os::lock_for(&path).filter(|lock| lock.lock().is_ok());
    let stored = read(&path);
    if stored.as_ref().is_err_and(|error| !error.is::<NewerFormat>()) && path.is_file() {
        // The user may have named some other file by mistake, so its contents are kept.
        fs::copy(&path, path.with_added_extension("damaged"))?;
    }
    let json = change(stored)?.to_json();
    Ok(gpu_test_report::write_atomically(&path, |file| file.write_all(json.as_bytes()))?)
}
