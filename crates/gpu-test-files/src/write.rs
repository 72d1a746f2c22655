//! Writes one file.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use crate::system;

/// How the name of a file starts while it is being written. A program that is killed may leave one.
#[doc(hidden)]
pub const TEMPORARY_PREFIX: &str = ".gpu-test-tmp";

/// Gives `path` what `fill` writes, and creates its folder if that is missing.
///
/// A plain file is replaced in one step, so that no reader sees a part of it. Anything else is written
/// through, as is a file that cannot be replaced, such as a mount point. A pipe waits for its reader.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    write_and_then(path, fill, |_| Ok(()))
}

/// As [`write()`], and returns only once a plain file would survive a power cut.
pub fn write_durably(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let sync = |file: &File| if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) };
    write_and_then(path, fill, sync)?;
    // Syncing the folder makes the rename durable, but not every file system supports that.
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
    Ok(())
}

fn write_and_then(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    finish: fn(&File) -> io::Result<()>,
) -> io::Result<()> {
    let write_to = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        fill(&mut writer)?;
        writer.flush()?;
        finish(file)
    };
    let old = path.symlink_metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file() || system::has_other_names(old)) {
        return write_to(&File::create(path)?);
    }
    let is_irreplaceable = |error: &io::Error| {
        old.is_some()
            && matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ResourceBusy)
    };

    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    // `create_new` gives the file the usual permissions. tempfile's own files are private.
    let create = |path: &Path| File::create_new(path);
    let temporary = match tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder, create)
    {
        Err(error) if is_irreplaceable(&error) => return write_to(&File::create(path)?),
        created => created?,
    };
    if let Some(old) = &old {
        system::copy_owner(old, temporary.as_file());
        // A file system that has no modes, such as FAT, refuses this.
        let _ = temporary.as_file().set_permissions(old.permissions());
    }
    write_to(temporary.as_file())?;
    match temporary.persist(path) {
        Err(failed) if is_irreplaceable(&failed.error) => {
            let mut file = File::create(path)?;
            io::copy(&mut File::open(failed.file.path())?, &mut file)?;
            finish(&file)
        }
        persisted => Ok(persisted.map(drop)?),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
