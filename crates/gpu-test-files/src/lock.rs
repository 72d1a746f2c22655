//! A lock between processes.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;

/// The system releases the lock when its process ends, however that happens. Dropping it also
/// removes its file.
#[derive(Debug)]
pub struct Lock {
    path: PathBuf,
    handle: Handle,
}

impl Lock {
    /// Locks the file at `path`, which is created if need be. Returns `None` if it is locked already.
    ///
    /// On a file system that has no locks, this always succeeds.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        loop {
            let file = match File::options().append(true).create(true).read(true).open(path) {
                // The file is another user's.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    File::open(path).map_err(|_| error)?
                }
                opened => opened?,
            };
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Ok(None);
            }
            // The last holder may have removed the file since it was opened.
            let handle = Handle::from_file(file)?;
            match Handle::from_path(path) {
                Ok(current) if current == handle => {
                    return Ok(Some(Self { path: std::path::absolute(path)?, handle }));
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }

    /// Writes into the lock's file who holds it, for others to read. Windows does not let them.
    pub fn sign(&self, holder: &str) -> io::Result<()> {
        let mut file = self.handle.as_file();
        file.set_len(0)?;
        file.write_all(holder.as_bytes())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if Handle::from_path(&self.path).is_ok_and(|current| current == self.handle) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
