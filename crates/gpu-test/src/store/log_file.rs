//! A file in the results' `logs` folder.

use std::fs::{self, File};
use std::io::Write;

use gpu_test_report::printable;

use super::ResultsFolder;
use super::results_dir::LOGS;
use crate::base::error::{Fault, OrFail, Result};

/// The file is created by the first entry. Errors in writing are ignored, since the console and the
/// reports still have what matters.
pub(crate) enum LogFile<'a> {
    Unopened {
        out: &'a ResultsFolder,
        name: String,
    },
    Open(OpenLog<'a>),
    /// Entries are dropped.
    None,
}

pub(crate) struct OpenLog<'a> {
    out: &'a ResultsFolder,
    name: String,
    file: File,
    /// The file's length, unless a script has a log of the same name.
    length: u64,
}

impl<'a> LogFile<'a> {
    pub(crate) fn new(out: &'a ResultsFolder, name: &str) -> Self {
        Self::Unopened { out, name: name.into() }
    }

    /// If another program's file has the log's name, the log gets a number.
    pub(crate) fn open(&mut self) -> Result<()> {
        let Self::Unopened { out, name: stem } = self else { return Ok(()) };
        let out = *out;
        let mut name = format!("{LOGS}/{stem}.log");
        let mut number = 1;
        while out.path().join(&name).symlink_metadata().is_ok() && !out.has(&name) {
            number += 1;
            name = format!("{LOGS}/{stem}.{number}.log");
        }
        *self = Self::None;
        out.claim([&name])?;
        let path = out.path().join(&name);
        let file = fs::create_dir_all(out.path().join(LOGS))
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .or_fail_with(Fault::Infrastructure, format!("cannot write {}", path.display()))?;
        let length = file.metadata().map_or(0, |file| file.len());
        *self = Self::Open(OpenLog { out, name, file, length });
        Ok(())
    }

    /// `entry` has been masked.
    pub(crate) fn write(&mut self, entry: &str) {
        if let Self::Unopened { .. } = self {
            let _ = self.open();
        }
        if let Self::Open(log) = self {
            let lines = format!("{}\n", printable(entry).trim_end());
            log.length += log.file.write(lines.as_bytes()).unwrap_or(0) as u64;
        }
    }
}

impl Drop for OpenLog<'_> {
    /// What a script has written there is not masked, and not ours to upload or to remove.
    fn drop(&mut self) {
        if self.out.path().join(&self.name).metadata().is_ok_and(|file| file.len() != self.length) {
            self.out.give_up(&self.name);
        }
    }
}
