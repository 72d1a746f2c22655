//! The coverage of one run: measuring its suites, and reporting on all of them together at the end.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::ValueEnum;
use gpu_test_coverage::{Combine, Input, Settings};
use gpu_test_report::Coverage;
use gpu_test_runner::{Coverage as Measuring, Summary};

use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::values::CoverageReport;
use crate::console::Console;
use crate::context::Context;
use crate::repository;
use crate::settings::{CoverageSettings, Interpreter};
use crate::store::CoverageManifest;
use crate::store::results_dir::{self, COVERAGE_DATA, COVERAGE_FRAGMENTS, COVERAGE_MANIFEST};

/// Deletes an earlier run's coverage from `out`, so that it is neither combined with this run's nor
/// uploaded in its place.
///
/// With no `settings`, this deletes only if an earlier run left data there. If `out` is the project's
/// own folder, a `coverage.xml` there may be the user's, so only the reports that `settings` is about
/// to write are deleted.
pub(crate) fn erase_earlier(out: &Path, settings: Option<&CoverageSettings>) -> Result<()> {
    const DATA: [&str; 3] = [COVERAGE_FRAGMENTS, COVERAGE_DATA, COVERAGE_MANIFEST];
    let workspace = repository::workspace()?;
    let holds_project = dunce::canonicalize(out).is_ok_and(|out| workspace.starts_with(out));
    let has_data = DATA.iter().any(|name| out.join(name).exists());
    let reports = match settings {
        Some(settings) if holds_project => &settings.report.reports,
        None if holds_project || !has_data => return Ok(()),
        _ => CoverageReport::value_variants(),
    };
    for name in results_dir::coverage_reports(reports).chain(DATA) {
        let path = out.join(name);
        match if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed
                .or_fail_with(Fault::Infrastructure, format!("cannot erase {}", path.display()))?,
        }
    }
    Ok(())
}

/// The options that make the runner measure a suite, and write its fragments into `out`.
pub(crate) fn for_runner(settings: &CoverageSettings, out: &Path) -> Result<Measuring> {
    let mut coverage = Measuring::new(repository::workspace()?.join(out).join(COVERAGE_FRAGMENTS));
    coverage.project = Some(settings.folder.clone());
    coverage.source.clone_from(&settings.source);
    coverage.branch = settings.branch;
    Ok(coverage)
}

/// What the suites so far have measured.
#[derive(Default)]
pub(crate) struct Measurements(RefCell<State>);

#[derive(Default)]
struct State {
    /// The settings of the last suite that was measured, or else of one that should have been.
    settings: Option<CoverageSettings>,
    /// The interpreter that measured that suite, and so is known to have coverage.py.
    python: Option<PathBuf>,
    /// The reasons why suites were not measured. Each gets one warning.
    problems: HashSet<String>,
}

impl Measurements {
    /// Takes note of a suite that ran with coverage turned on.
    pub(crate) fn add(&self, settings: CoverageSettings, summary: &Summary, console: &Console) {
        let mut state = self.0.borrow_mut();
        if let Some(problem) = &summary.unmeasured
            && state.problems.insert(problem.clone())
        {
            console.warning(&format!("coverage is not measured: {problem}"));
        }
        if summary.measured_by.is_some() || state.python.is_none() {
            state.settings = Some(settings);
            state.python.clone_from(&summary.measured_by);
        }
    }

    /// Combines the fragments and reports on them. A cancelled run keeps its fragments instead.
    ///
    /// Coverage changes the verdict only through a threshold, so this fails only if there is one that
    /// cannot be checked. A part of a run has only some of the lines, and leaves its threshold to `merge`.
    pub(crate) async fn report(
        self,
        out: &Path,
        is_part: bool,
        context: &Context,
    ) -> Result<Option<Coverage>> {
        let State { settings: Some(settings), python, problems } = self.0.into_inner() else {
            return Ok(None);
        };
        let console = &context.console;
        let _lap = console.time("Coverage");
        let has_warned = python.is_none() && !problems.is_empty();
        match context.cancellable(combine_and_report(&settings, python, out, console)).await {
            Ok(mut coverage) => {
                coverage.too_low &= !is_part;
                return Ok(Some(coverage));
            }
            Err(_) if context.cancel.is_cancelled() => {}
            Err(failure) if has_threshold(&settings) && !is_part => {
                return Err(failure.prefixed("`fail-under` cannot be judged"));
            }
            Err(_) if has_warned => {}
            Err(failure) => {
                console.warning(&failure.prefixed("cannot report coverage").as_warning());
            }
        }
        Ok(None)
    }
}

async fn combine_and_report(
    settings: &CoverageSettings,
    python: Option<PathBuf>,
    out: &Path,
    console: &Console,
) -> Result<Coverage> {
    // The manifest comes first, since `merge` has to know of a threshold even if nothing was measured.
    let mut manifest = CoverageManifest::new(settings, has_threshold(settings));
    manifest.write(out)?;
    let program = python.ok_or_else(|| Failure::new(Fault::Project, "nothing was measured"))?;
    let absolute_out = repository::workspace()?.join(out);
    let fragments = absolute_out.join(COVERAGE_FRAGMENTS);
    let mut combine = Combine::new(coverage_py_settings(settings).map_err(super::failure)?);
    combine.settings.data_file = absolute_out.join(COVERAGE_DATA);
    combine.inputs.push(Input::new(&fragments));

    let data = combine.settings.clone();
    let combined = super::combine(combine, console).await;
    // This fails, as it should, if a fragment was skipped and so is still in the folder.
    let _ = fs::remove_dir(fragments);
    manifest.gone = CoverageManifest::portable_names(&combined?.absent);
    manifest.write(out)?;

    let python = Interpreter { program, args: Vec::new() };
    super::report(data, &settings.report, &python, &settings.variables, out, console).await
}

fn coverage_py_settings(settings: &CoverageSettings) -> Result<Settings, gpu_test_coverage::Error> {
    Settings::read(&settings.folder, None, |name| settings.variables.get(name))
}

fn has_threshold(settings: &CoverageSettings) -> bool {
    match settings.report.fail_under {
        Some(percent) => percent > 0.0,
        None => coverage_py_settings(settings).is_ok_and(|settings| settings.has_threshold),
    }
}
