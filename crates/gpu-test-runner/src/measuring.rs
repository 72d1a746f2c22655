//! Has every Python of a suite measured with coverage.py. The rest is in `_coverage/`.
//!
//! Workers and ranks start measuring once they have been forked. Any other Python does so as it
//! starts, in the `sitecustomize.py` that `PYTHONPATH` leads it to.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde_json::json;

use crate::system::files;
use crate::{Summary, site};

/// Names the settings file, for a Python that is to be measured from its start.
pub(crate) const VARIABLE: &str = "GPU_TEST_COVERAGE";
const DEFERRED: &str = "GPU_TEST_DEFERRED_COVERAGE";

/// How to measure a suite with the project's own coverage.py, version 5 or later.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Coverage {
    /// The absolute path of the folder where each process leaves a data file named `.coverage.*`.
    /// The paths in those are absolute.
    pub fragments: PathBuf,
    /// An absolute path whose coverage.py configuration, if it has one, comes before that of the
    /// suite's folder.
    pub project: Option<PathBuf>,
    /// Importable names or absolute paths, in place of the configuration's `source`.
    pub source: Vec<String>,
    /// In place of the configuration's `branch`.
    pub branch: Option<bool>,
}

impl Coverage {
    /// Measures as coverage.py is configured in the suite's folder.
    pub fn new(fragments: impl Into<PathBuf>) -> Self {
        Self { fragments: fragments.into(), project: None, source: Vec::new(), branch: None }
    }
}

/// The files through which a suite's processes are measured.
pub(crate) struct Measuring {
    site: PathBuf,
    settings: PathBuf,
}

impl Measuring {
    /// `scratch` holds the Python package, and the suite runs in `directory`.
    pub(crate) fn create(scratch: &Path, directory: &Path, wish: &Coverage) -> io::Result<Self> {
        let (site, settings) = (scratch.join("measured"), scratch.join("coverage.json"));
        site::create(scratch, &site)?;
        let folders = wish.project.as_deref().into_iter().chain([directory]);
        let contents = json!({
            "data_file": wish.fragments.join(".coverage").to_string_lossy(),
            "folders": folders.map(Path::to_string_lossy).collect::<Vec<_>>(),
            "source": wish.source,
            "branch": wish.branch,
        });
        fs::write(&settings, contents.to_string())?;
        Ok(Self { site, settings })
    }

    pub(crate) fn apply(&self, command: &mut Command) {
        site::put_first(&self.site, command);
        command.env(VARIABLE, &self.settings);
    }

    /// For a worker or a snapshot, after [`Self::apply`].
    pub(crate) fn defer(&self, command: &mut Command) {
        command.env_remove(VARIABLE).env(DEFERRED, &self.settings);
    }

    /// Adds what the processes have left to be told.
    pub(crate) fn complete(&self, summary: &mut Summary) {
        let note = |kind| {
            let text = fs::read(self.settings.with_extension(format!("json.{kind}"))).ok()?;
            (!text.is_empty()).then(|| files::decode(text))
        };
        summary.measured_by = note("python").map(PathBuf::from);
        summary.unmeasured = note("problem").map(|text| text.to_string_lossy().into());
    }
}
