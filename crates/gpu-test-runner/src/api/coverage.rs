//! The coverage settings of a suite, and what its processes measured.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Deserialize;

/// How to measure a suite with the project's own coverage.py, version 5 or later.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Coverage {
    /// The absolute path of the folder that gets each process's data file, named `.coverage.*`, once
    /// the suite is over. The paths in those files are absolute.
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

/// What a coverage total has to include for one suite. All paths are absolute.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Measured {
    /// The data files that were written. coverage.py may since have added a suffix to a name.
    pub fragments: BTreeSet<PathBuf>,
    /// Why data is missing: a process could not save, or ran tests without being measured.
    pub lost: BTreeSet<String>,
    /// The files that were found in `source`, before the tests could change it.
    pub source_files: BTreeSet<PathBuf>,
    /// The files that began to run. A process that was killed may have saved none of their lines.
    pub traced_files: BTreeSet<PathBuf>,
    /// The entries of `source` that are no folders, each with whether a process imported it.
    pub source_modules: BTreeMap<String, bool>,
    /// A threshold of the user's own pytest-cov, which this shard could not judge by itself.
    pub pytest_cov: Option<PytestCov>,
}

/// pytest-cov's threshold, and one shard's data for it. The caller judges the data of all shards.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct PytestCov {
    /// The minimum required percentage.
    pub fail_under: f64,
    /// The decimal places that the total is rounded to.
    pub precision: u8,
    /// The folder that pytest-cov reports in.
    pub folder: PathBuf,
    /// coverage.py's configuration, if there is one.
    pub rcfile: Option<PathBuf>,
    /// The data, unless no measured line ran. The next pytest overwrites this file.
    pub data_file: Option<PathBuf>,
}
