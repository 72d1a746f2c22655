//! A file in the results' `logs` folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use gpu_test_report::printable;

use super::results_dir::LOGS;

/// The file is created by the first entry. Errors in writing are ignored, since the console and the
/// reports still have what matters.
pub(crate) enum LogFile {
    Unopened(PathBuf),
    Open(File),
    /// Entries are dropped.
    None,
}

impl LogFile {
    /// Removes the log of that name that an earlier run left in `out`.
    pub(crate) fn new(out: &Path, name: &str) -> Self {
        let path = out.join(LOGS).join(format!("{name}.log"));
        let _ = fs::remove_file(&path);
        Self::Unopened(path)
    }

    pub(crate) fn open(&mut self) -> std::io::Result<()> {
        if let Self::Unopened(path) = self {
            let created =
                path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create(path));
            *self = Self::None;
            *self = Self::Open(created?);
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, entry: &str) {
        if let (Ok(()), Self::Open(file)) = (self.open(), self) {
            let _ = file.write_all(format!("{}\n", printable(entry).trim_end()).as_bytes());
        }
    }
}
