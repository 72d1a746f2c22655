//! Writes the report files, each atomically.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::junit::{self, Naming};
use crate::{Results, Suite, html, markdown};

const REPORTS: [&str; 4] = ["results.json", "junit.xml", "summary.md", "report.html"];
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
    let write = |name, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        let path = folder.join(name);
        replace(&path, fill).inspect_err(|_| drop(fs::remove_file(&path)))
    };
    let [json, xml, summary, page] = REPORTS;
    let outcomes = [
        write(json, &|file| {
            serde_json::to_writer_pretty(&mut *file, results)?;
            file.write_all(b"\n")
        }),
        write(xml, &|file| {
            let placeholder = junit::placeholder(results);
            junit::write(results.suites.iter().chain(&placeholder), Naming::WithSuite, file)
        }),
        write(summary, &|file| file.write_all(markdown(results, MAX_SUMMARY_BYTES).as_bytes())),
        write(page, &|file| html::write(results, folder, file)),
    ];
    outcomes.into_iter().collect()
}

/// Removes an earlier run's reports from `folder`, so that they cannot be taken for a later one's.
/// The report named `except` stays.
#[doc(hidden)]
pub fn remove_reports(folder: &Path, except: Option<&str>) -> Result<(), Error> {
    for name in REPORTS.into_iter().filter(|&name| Some(name) != except) {
        let path = folder.join(name);
        unless_missing(fs::remove_file(&path)).map_err(Error::of("remove", &path))?;
    }
    Ok(())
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
    let fill = |file: &mut dyn Write| junit::write([suite], Naming::AsPytest, file);
    if !path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return replace(path, fill);
    }
    let write_through = || {
        let mut writer = BufWriter::new(File::create(path)?);
        fill(&mut writer)?;
        writer.flush()
    };
    write_through().map_err(Error::of("write", path))
}

fn replace(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    write_atomically(path, fill).map_err(Error::of("write", path))
}

/// Replaces `path` with what `fill` writes, so that a reader never sees a partial file. Creates the
/// parent folders if they are missing.
#[doc(hidden)]
pub fn write_atomically(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    // `create_new` gives the file the usual permissions. tempfile's own files are private.
    let temporary = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    let mut writer = BufWriter::with_capacity(1 << 16, temporary.as_file());
    fill(&mut writer)?;
    writer.into_inner()?;
    temporary.persist(path)?;
    Ok(())
}

/// Appends `value` as one line of JSON, in a single write.
pub(crate) fn append_json_line(mut file: &File, value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    file.write_all(&line)
}
