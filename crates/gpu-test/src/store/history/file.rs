//! A history that is kept in a file.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, bail};
use gpu_test_files::Lock;

use super::{History, MAX_BYTES, NewerFormat};
use crate::base::text_file;

/// An update takes a second at most, so a job that holds the lock for this long is stuck.
const LOCK_LIMIT: Duration = Duration::from_secs(30);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) fn read(path: &Path) -> Result<History> {
    if !path.exists() {
        return Ok(History::default());
    }
    History::parse(&text_file::read_up_to(path, MAX_BYTES)?)
}

/// Replaces the history with what `change` makes of it. A lock makes jobs on one machine take turns,
/// and a reader never sees half a file. This blocks.
pub(super) fn update(
    path: &Path,
    change: impl FnOnce(Result<History>) -> Result<History>,
) -> Result<()> {
    let path = dunce::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    fs::create_dir_all(path.parent().context("it is not a file")?)?;
    let _lock = lock(&path)?;
    let stored = read(&path);
    if stored.as_ref().is_err_and(|error| !error.is::<NewerFormat>()) && path.is_file() {
        keep_copy(&path)?;
    }
    let json = change(stored)?.to_json();
    Ok(gpu_test_files::write(&path, |file| file.write_all(json.as_bytes()))?)
}

/// The lock has a file of its own. Jobs may take turns by a lock on the history or its folder, which
/// the caller of this very run would then hold. Returns `None` where no such file can be made.
fn lock(history: &Path) -> Result<Option<Lock>> {
    let mut name = OsString::from(".");
    name.extend([history.file_name().unwrap_or_default(), ".gpu-test.lock".as_ref()]);
    let path = history.with_file_name(name);
    let start = Instant::now();
    while history.metadata().ok().is_none_or(|it| it.is_file()) {
        match Lock::try_take(&path) {
            Ok(None) if start.elapsed() < LOCK_LIMIT => thread::sleep(LOCK_INTERVAL),
            Ok(None) => bail!("another job has held {} for too long", path.display()),
            taken => return Ok(taken.ok().flatten()),
        }
    }
    Ok(None)
}

/// The user may have named some other file by mistake, so its contents are kept.
fn keep_copy(path: &Path) -> Result<()> {
    let original = path.metadata()?;
    if original.len() > MAX_BYTES {
        bail!("it is too large to be a history, and is left as it is");
    }
    let mut copy = path.with_added_extension("damaged");
    let mut number = 1;
    while copy.symlink_metadata().is_ok() {
        number += 1;
        copy = path.with_added_extension(format!("damaged.{number}"));
    }
    let mut contents = File::open(path)?;
    let mut file = File::create_new(copy)?;
    file.set_permissions(original.permissions())?;
    Ok(io::copy(&mut contents, &mut file).map(drop)?)
}
