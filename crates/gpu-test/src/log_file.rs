//! A file in the results' `logs` folder.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use gpu_test_report::printable;

/// It is created by its first entry. If it cannot be written, the console and the reports remain.
pub(crate) enum LogFile {
    Unopened(PathBuf),
    Open(File),
    None,
}

impl LogFile {
    /// An earlier run's log of that name is removed.
    pub(crate) fn new(out: &Path, name: &str) -> Self {
        let path = out.join("logs").join(format!("{name}.log"));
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
