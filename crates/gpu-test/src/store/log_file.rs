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
    Open(File),
    /// Entries are dropped.
    None,
}

impl<'a> LogFile<'a> {
    pub(crate) fn new(out: &'a ResultsFolder, name: &str) -> Self {
        Self::Unopened { out, name: name.into() }
    }

    /// If another program's file has the log's name, the log gets a number.
    pub(crate) fn open(&mut self) -> Result<()> {
        let Self::Unopened { out, name } = self else { return Ok(()) };
        let mut file = format!("{LOGS}/{name}.log");
        let mut number = 1;
        while out.check([&file]).is_err() {
            number += 1;
            file = format!("{LOGS}/{name}.{number}.log");
        }
        let path = out.path().join(&file);
        let created = out.claim([&file]).and_then(|()| {
            let created =
                fs::create_dir_all(out.path().join(LOGS)).and_then(|()| File::create(&path));
            created.or_fail_with(Fault::Infrastructure, format!("cannot write {}", path.display()))
        });
        *self = Self::None;
        *self = Self::Open(created?);
        Ok(())
    }

    /// `entry` has been masked.
    pub(crate) fn write(&mut self, entry: &str) {
        if let Self::Unopened { .. } = self {
            let _ = self.open();
        }
        if let Self::Open(file) = self {
            let _ = file.write_all(format!("{}\n", printable(entry).trim_end()).as_bytes());
        }
    }
}
