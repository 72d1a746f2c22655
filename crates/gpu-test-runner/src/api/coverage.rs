//! The coverage settings of a suite.

use std::path::PathBuf;

/// How to measure a suite with the project's own coverage.py, version 5 or later.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Coverage {
    /// The absolute path of the folder where each process leaves a data file named `.coverage.*`.
    /// The paths in those files are absolute.
    pub fragments: PathBuf,
    /// An absolute path whose coverage.py configuration, if it has one, comes before that of the
    /// suite's folder.
    pub project: Option<PathBuf>,
    /// Importable names or absolute paths, in place of the configuration's `source`.
    pub source: Vec<String>,
    /// Overrides the configuration's `branch`.
    pub branch: Option<bool>,
}

impl Coverage {
    /// Measures as coverage.py is configured in the suite's folder.
    pub fn new(fragments: impl Into<PathBuf>) -> Self {
        Self { fragments: fragments.into(), project: None, source: Vec::new(), branch: None }
    }
}
