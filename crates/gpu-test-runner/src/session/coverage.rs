//! Has every Python of a suite measured with coverage.py. `_coverage/` is the Python side.
//!
//! Workers and ranks start measuring once they have been forked. Any other Python does so as it
//! starts, in the `sitecustomize.py` that `PYTHONPATH` leads it to.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde_json::json;

use super::site;
use crate::os::files;
use crate::{Coverage, Summary};

/// Names the settings file, for a Python that is to be measured from its start.
pub(super) const VARIABLE: &str = "GPU_TEST_COVERAGE";
/// Names the settings file, for a Python that starts measuring by itself.
const DEFERRED: &str = "GPU_TEST_DEFERRED_COVERAGE";

/// The files through which a suite's processes are measured.
pub(super) struct CoverageFiles {
    site: PathBuf,
    settings: PathBuf,
}

impl CoverageFiles {
    /// `scratch` holds the Python package, and the suite runs in `folder`.
    pub(super) fn create(scratch: &Path, folder: &Path, coverage: &Coverage) -> io::Result<Self> {
        let site = scratch.join("measured");
        let settings = scratch.join("coverage.json");
        site::create(scratch, &site)?;
        let folders = coverage.project.as_deref().into_iter().chain([folder]);
        let contents = json!({
            "data_file": coverage.fragments.join(".coverage").to_string_lossy(),
            "folders": folders.map(Path::to_string_lossy).collect::<Vec<_>>(),
            "source": coverage.source,
            "branch": coverage.branch,
        });
        fs::write(&settings, contents.to_string())?;
        Ok(Self { site, settings })
    }

    /// Has every Python that `command` starts measured from its start.
    pub(super) fn apply(&self, command: &mut Command) {
        site::put_first(&self.site, command);
        command.env(VARIABLE, &self.settings);
    }

    /// Leaves it to a worker or a snapshot to start measuring. Call this after [`Self::apply`].
    pub(super) fn defer(&self, command: &mut Command) {
        command.env_remove(VARIABLE).env(DEFERRED, &self.settings);
    }

    /// Adds the notes that the measured processes left beside the settings file to the summary.
    pub(super) fn complete(&self, summary: &mut Summary) {
        let note = |kind| {
            let text = fs::read(self.settings.with_extension(format!("json.{kind}"))).ok();
            text.filter(|text| !text.is_empty()).map(files::decode)
        };
        summary.measured_by = note("python").map(PathBuf::from);
        summary.unmeasured = note("problem").map(|text| text.to_string_lossy().into());
    }
}
