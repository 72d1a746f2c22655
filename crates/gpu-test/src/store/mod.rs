//! The files that outlive a job: the results folder, the locks of cards, the history, the plan and the
//! artifacts' names.
//!
//! Other jobs and later releases read all of these, so a change here needs a new format version or
//! a migration. `tests/compatibility/` holds files that each release wrote.

pub(crate) mod artifact_names;
mod card_locks;
mod coverage_manifest;
mod failures;
mod history;
mod log_file;
mod own_files;
pub(crate) mod plan_file;
pub(crate) mod results_dir;
mod results_folder;

use serde::Deserialize;

pub(crate) use self::card_locks::{CardLock, CardLocks, OTHERS_TURN};
pub(crate) use self::coverage_manifest::{CoverageManifest, PytestCovShare};
pub(crate) use self::failures::Failures;
pub(crate) use self::history::{History, HistoryStore, Pin, SuiteHistory, Verdicts};
pub(crate) use self::log_file::LogFile;
pub(crate) use self::own_files::OwnFiles;
pub(crate) use self::plan_file::Plan;
pub(crate) use self::results_folder::ResultsFolder;

/// How the reason of a suite begins that was due, but that the run has ended without.
pub(crate) const NOT_RUN: &str = "not run: ";

/// The `version` of a JSON document. It is read apart from the rest, so that a file from a later
/// release is refused for its version, and not for some field that has changed.
fn format_version(json: &str) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_str(json).ok().map(|Versioned { version }| version)
}
