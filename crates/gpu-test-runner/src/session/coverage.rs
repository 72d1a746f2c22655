//! Has every Python of a suite measured with coverage.py. `_coverage/` is the Python side.
//!
//! Workers and ranks start measuring once they have been forked. Any other Python does so as it
//! starts, in the `sitecustomize.py` that `PYTHONPATH` leads it to.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use gpu_test_report::Status;
use serde_json::json;

use super::site;
use crate::os::files;
use crate::{Coverage, Measured, Summary};

/// Names the settings file, for a Python that is to be measured from its start.
pub(super) const VARIABLE: &str = "GPU_TEST_COVERAGE";
/// Names the settings file, for a Python that starts measuring by itself.
const DEFERRED: &str = "GPU_TEST_DEFERRED_COVERAGE";

// These are in `scratch`, the run's private folder.
const SETTINGS: &str = "coverage.json";
/// The data files stay here while tests run, since those may watch the project for new files.
const FRAGMENTS: &str = "fragments";
/// The folder that `_coverage/notes.py` writes to.
const NOTES: &str = "coverage.json.notes";
/// The file that `_plugin/cov.py` writes, whether or not we measure.
const PYTEST_COV: &str = "pytest-cov.json";

/// Writes the files through which a suite that runs in `folder` is measured.
pub(super) fn create(scratch: &Path, folder: &Path, coverage: &Coverage) -> io::Result<()> {
    site::create(scratch)?;
    fs::create_dir(scratch.join(NOTES))?;
    fs::create_dir(scratch.join(FRAGMENTS))?;
    let folders = coverage.project.as_deref().into_iter().chain([folder]);
    let contents = json!({
        "data_file": scratch.join(FRAGMENTS).join(".coverage").to_string_lossy(),
        "folders": folders.map(Path::to_string_lossy).collect::<Vec<_>>(),
        "source": coverage.source,
        "branch": coverage.branch,
    });
    fs::write(scratch.join(SETTINGS), contents.to_string())
}

pub(super) fn data_folder(scratch: &Path) -> PathBuf {
    scratch.join(FRAGMENTS)
}

/// Has every Python that `command` starts measured from its start.
pub(super) fn apply(scratch: &Path, command: &mut Command) {
    site::put_first(scratch, command);
    command.env(VARIABLE, scratch.join(SETTINGS));
}

/// Leaves it to a worker or a snapshot to start measuring. Call this after [`apply`].
pub(super) fn defer(scratch: &Path, command: &mut Command) {
    command.env_remove(VARIABLE).env(DEFERRED, scratch.join(SETTINGS));
}

/// Adds to the summary the notes that measured processes, if any, left beside the settings file.
pub(super) fn complete(scratch: &Path, summary: &mut Summary) {
    let note = |kind| {
        let text = fs::read(scratch.join(format!("{SETTINGS}.{kind}"))).ok();
        text.filter(|text| !text.is_empty()).map(files::decode)
    };
    summary.measured_by = note("python").map(PathBuf::from);
    summary.unmeasured = note("problem").map(|text| text.to_string_lossy().into());
    if let Err(error) = read_notes(&scratch.join(NOTES), &mut summary.measured) {
        summary.measured.lost.insert(format!("what its processes measured is not known: {error}"));
    }
    if let Ok(json) = fs::read(scratch.join(PYTEST_COV)) {
        match serde_json::from_slice(&json) {
            Ok(threshold) => summary.measured.pytest_cov = Some(threshold),
            Err(error) if summary.status == Status::Passed => {
                summary.status = Status::Failed;
                summary.reason = Some(format!("pytest-cov's threshold is lost: {error}"));
            }
            Err(_) => {}
        }
    }
}

/// Copies the data files to the caller's `folder`. Call this after [`complete`].
pub(super) fn hand_over(scratch: &Path, folder: &Path, measured: &mut Measured) {
    let names = measured.fragments.iter().filter_map(|path| path.file_name());
    measured.fragments = names.map(|name| folder.join(name)).collect();
    let copy_all = || {
        for entry in fs::read_dir(scratch.join(FRAGMENTS))? {
            let entry = entry?;
            fs::create_dir_all(folder)?;
            fs::copy(entry.path(), folder.join(entry.file_name()))?;
        }
        io::Result::Ok(())
    };
    if let Err(error) = copy_all() {
        measured.lost.insert(format!("its data cannot be copied to {}: {error}", folder.display()));
    }
}

fn read_notes(folder: &Path, measured: &mut Measured) -> io::Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let text = files::decode(fs::read(&path)?).to_string_lossy().into_owned();
        let paths = text.lines().map(PathBuf::from);
        match path.file_stem().and_then(OsStr::to_str).unwrap_or_default() {
            "fragment" => measured.fragments.extend(paths),
            "listed" => measured.source_files.extend(paths),
            "traced" => measured.traced_files.extend(paths),
            "lost" => {
                measured.lost.insert(text);
            }
            kind @ ("source" | "imported") => {
                *measured.source_modules.entry(text).or_default() |= kind == "imported";
            }
            _ => {}
        }
    }
    Ok(())
}
