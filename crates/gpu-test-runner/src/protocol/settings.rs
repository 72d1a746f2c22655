//! The JSON file that a Python process reads as it starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Conftests, WorkerSpec};
use crate::Terminal;

/// What every process gets. `role` adds the fields for its kind.
#[derive(Serialize)]
pub(crate) struct Settings<'a, T> {
    pub(crate) socket: PathBuf,
    /// The folders whose modules are the project's own.
    pub(crate) project_folders: [&'a Path; 2],
    /// A variable that was meant for the interpreter's start-up, and that tests must not see with this value.
    pub(crate) unset: Option<(&'a str, String)>,
    /// The packages that a snapshot may import, beside those of `_preloadable.py`.
    pub(crate) preload: &'a [String],
    /// The file with the suite's [`Selection`](crate::Selection), unless every test runs.
    pub(crate) selection: Option<PathBuf>,
    /// The file in which forked processes say which test they come from.
    pub(crate) forks: &'a Path,
    #[serde(flatten)]
    pub(crate) role: T,
}

#[derive(Serialize)]
pub(crate) struct WorkerSettings<'a> {
    pub(crate) suite: &'a str,
    /// Counts the suite's workers from 0.
    pub(crate) number: usize,
    #[serde(flatten)]
    pub(crate) spec: &'a WorkerSpec,
    pub(crate) workers: Option<usize>,
    pub(crate) shards: usize,
    pub(crate) is_isolated: bool,
    /// How many results of an earlier run there are, which may be reused.
    pub(crate) earlier_results: usize,
    /// Whether a script's pytest is to name each test.
    pub(crate) verbose: bool,
    /// Where the workers leave files for each other and for the host.
    pub(crate) shared_folder: &'a Path,
    /// What all of the suite's workers give as xdist's `testrun_uid`.
    pub(crate) run_id: &'a str,
    pub(crate) args: &'a [String],
    pub(crate) conftests: Conftests,
    /// Whether to send preload hints.
    pub(crate) report_imports: bool,
    pub(crate) retries: u32,
    pub(crate) has_timeout: bool,
    pub(crate) terminal: Option<&'a Terminal>,
    pub(crate) quarantine: &'a [String],
    pub(crate) capture: &'a CaptureFiles,
    pub(crate) gpus: GpuSettings,
    /// Variables to set, which a worker forked from the snapshot cannot inherit: its GPU lease.
    pub(crate) lease_env: &'a BTreeMap<String, String>,
}

#[derive(Serialize)]
pub(crate) struct AttachedSettings<'a> {
    pub(crate) suite: &'a str,
    /// The suite's folder, from which the files in unittest's ids are named.
    pub(crate) directory: &'a Path,
    /// The variables whose values tell which launch and rank a session belongs to.
    pub(crate) launcher_variables: Vec<&'static str>,
    pub(crate) verbose: bool,
    /// Whether a pytest is to offer itself as a forked call.
    pub(crate) may_fork: bool,
    /// This shard's number and the count of shards, if they divide each call.
    pub(crate) shard: Option<(usize, usize)>,
    /// The ids of the tests that unittest is not to run again.
    pub(crate) done: &'a [String],
    pub(crate) quarantine: &'a [String],
    pub(crate) gpus: GpuSettings,
}

#[derive(Serialize)]
pub(crate) struct PlainSettings<'a> {
    pub(crate) args: &'a [String],
}

#[derive(Serialize)]
pub(crate) struct SnapshotSettings {
    pub(crate) import_limit_seconds: f64,
}

/// What the `gpus` mark is judged by.
#[derive(Serialize)]
pub(crate) struct GpuSettings {
    pub(crate) installed: usize,
    pub(crate) fail_if_too_few: bool,
}

/// Where pytest captures output. The files have names so that they can be read after a crash.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct CaptureFiles {
    pub(crate) stdout: PathBuf,
    pub(crate) stderr: PathBuf,
    /// Where pytest writes the stack that an interrupt has unwound.
    pub(crate) stack: PathBuf,
}
