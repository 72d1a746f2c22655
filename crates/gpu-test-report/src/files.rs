//! Writes the report files, each atomically.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::junit::{self, Naming};
use crate::{Results, Suite, html, markdown};

/// The names of the files that [`write_all`] writes.
#[doc(hidden)]
pub const REPORTS: [&str; 4] = ["results.json", "junit.xml", "summary.md", "report.html"];
const MAX_SUMMARY_BYTES: usize = 1_000_000;

/// A report or a journal could not be written or read.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}", path.display())]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl Error {
    pub(crate) fn of(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self { action, path: path.into(), source }
    }
}

/// Writes `results.json`, `junit.xml`, `summary.md` and `report.html` into `folder`. The HTML page
/// embeds the logs that are in `folder` at that moment.
///
/// If a report cannot be written, the others still are, and no earlier one is left in its place.
pub fn write_all(results: &Results, folder: &Path) -> Result<(), Error> {
    write_reports(results, folder, &|_| true)
}

/// As [`write_all`], but embeds only the logs that `may_embed` accepts, by their paths from `folder`.
#[doc(hidden)]
pub fn write_reports(
    results: &Results,
    folder: &Path,
    may_embed: &dyn Fn(&Path) -> bool,
) -> Result<(), Error> {
    let write = |name, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        let path = folder.join(name);
        let written = gpu_test_files::write(&path, fill).map_err(Error::of("write", &path));
        if written.is_err() && path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            let _ = fs::remove_file(&path);
        }
        written
    };
    let [json, xml, summary, page] = REPORTS;
    let outcomes = [
        write(json, &|file| {
            serde_json::to_writer_pretty(&mut *file, results)?;
            file.write_all(b"\n")
        }),
        write(xml, &|file| {
            let placeholder = junit::placeholder(results);
            let suites = results.suites.iter().chain(&placeholder);
            junit::write(suites, results.started, Naming::WithSuite, file)
        }),
        write(summary, &|file| file.write_all(markdown(results, MAX_SUMMARY_BYTES).as_bytes())),
        write(page, &|file| html::write(results, folder, may_embed, file)),
    ];
    outcomes.into_iter().collect()
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Writes one suite as JUnit, with its tests named exactly as pytest's `--junitxml` names them.
///
/// If `path` is a link, a pipe or a device, the report is written through it, as pytest does.
pub fn write_junit(suite: &Suite, path: &Path) -> Result<(), Error> {
    gpu_test_files::write(path, |file| junit::write([suite], None, Naming::AsPytest, file))
        .map_err(Error::of("write", path))
}

/// Appends `value` as one line of JSON, in a single write.
pub(crate) fn append_json_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}
