//! The results folder, which `--out` names: what its files are called, and how a run is read back.
//! `gpu-test-report` writes the reports and the journal.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use gpu_test_coverage::Format;
use gpu_test_report::{Journal, MERGED_PARTS, Results, Status};

use crate::base::values::CoverageReport;

pub(crate) const RESULTS: &str = "results.json";
pub(crate) const JUNIT: &str = "junit.xml";
pub(crate) const JOURNAL: &str = "journal.jsonl";
pub(crate) const LOGS: &str = "logs";
/// The log of the set-up steps. It cannot clash with a suite's, whose name never starts with `_`.
pub(crate) const SETUP_LOG: &str = "_setup";
/// The folder with one coverage data file for each process, until they are combined.
pub(crate) const COVERAGE_FRAGMENTS: &str = "coverage-fragments";
pub(crate) const COVERAGE_DATA: &str = ".coverage";
pub(crate) const COVERAGE_MANIFEST: &str = "measured.json";

/// The folder with what a later run needs, beside the results, in order to resume this one.
pub(crate) const RESUME: &str = "resume";
/// In that folder, what this run had to draw on.
pub(crate) const RESUMED_RESULTS: &str = "earlier.json";
/// In that folder, the red suites that `--only-failed` was given.
pub(crate) const KEPT_FAILURES: &str = "failed.json";

/// A million tests take about a quarter of this.
const MAX_RESULTS_BYTES: u64 = 1 << 30;

/// How the names of a suite's logs begin.
pub(crate) fn log_stem(suite: &str, variant: Option<&str>) -> String {
    variant.map_or_else(|| suite.into(), |variant| format!("{suite}.{variant}"))
}

/// The name of a suite's coverage data in [`RESUME`].
pub(crate) fn saved_coverage(suite: &str, variant: Option<&str>) -> String {
    log_stem(suite, variant) + ".coverage"
}

/// The names of the files that these coverage reports are written to.
pub(crate) fn coverage_reports(reports: &[CoverageReport]) -> impl Iterator<Item = &'static str> {
    reports.iter().filter_map(|report| report.format()).map(Format::file_name)
}

/// Reads the `results.json` in `folder`.
pub(crate) fn read(folder: &Path) -> Result<Results> {
    read_file(folder, RESULTS)
}

pub(crate) fn read_file(folder: &Path, name: &str) -> Result<Results> {
    check_size(folder, name)?;
    let bytes = fs::read(folder.join(name)).with_context(|| format!("cannot read {name}"))?;
    let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
        bail!("{name} is damaged: it is not UTF-8 text");
    };
    let results = serde_json::from_str::<Results>(&text);
    let version = results
        .as_ref()
        .map_or_else(|_| super::format_version(&text), |results| Some(results.version));
    version.map_or(Ok(()), |version| check_version(version, name))?;
    results.with_context(|| format!("{name} is damaged"))
}

fn check_version(version: u32, name: &str) -> Result<()> {
    if version != Results::new(Status::default()).version {
        bail!("{name} has version {version}, which this release of gpu-test cannot read");
    }
    Ok(())
}

/// The results in `folder`, of a run that has ended, was killed or is still going on.
pub(crate) fn read_or_recover(folder: &Path) -> Result<Results> {
    if folder.join(RESULTS).exists() {
        return read(folder);
    }
    recover(folder)?.with_context(|| format!("there is no {RESULTS} and no {JOURNAL}"))
}

/// The results of a run that was killed, if it left its journal in `folder`.
pub(crate) fn recover(folder: &Path) -> Result<Option<Results>> {
    check_size(folder, JOURNAL)?;
    let results = Journal::recover(folder)?;
    results.iter().try_for_each(|results| check_version(results.version, JOURNAL))?;
    Ok(results)
}

/// Fails for a file that is too large to be read, or is a pipe or a device, which may never end.
pub(crate) fn check_size(folder: &Path, name: &str) -> Result<()> {
    match folder.join(name).metadata() {
        Ok(file) if file.len() > MAX_RESULTS_BYTES => {
            bail!("{name} is larger than the limit of 1 GiB")
        }
        Ok(file) if !file.is_file() => bail!("cannot read {name}: it is not a plain file"),
        _ => Ok(()),
    }
}

/// Whether `merge` wrote the `results` in `folder`. The copies of the parts alone do not tell,
/// since a later run may have written its own reports beside them.
pub(crate) fn is_merged(folder: &Path, results: &Results) -> bool {
    let has_no_run = results.started.is_none() && results.tests().next().is_none();
    (has_no_run || !results.parts.is_empty()) && folder.join(MERGED_PARTS).is_dir()
}
