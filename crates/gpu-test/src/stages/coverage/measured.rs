//! The coverage of one run: measuring its suites, and reporting on all of them together at the end.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::FutureExt;
use gpu_test_coverage::{Combine, Error, Input, Settings};
use gpu_test_env::Environment;
use gpu_test_report::Coverage;
use gpu_test_runner::{Coverage as Measuring, Summary};

use super::suite::{MeasuredSuite, Progress};
use super::{Conclusion, Total, pytest_cov};
use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::context::{Context, DEADLINE_PASSED};
use crate::repository;
use crate::settings::{CoverageSettings, Interpreter, RunSettings, SuiteSpec};
use crate::store::results_dir::{self, COVERAGE_DATA, COVERAGE_FRAGMENTS, COVERAGE_MANIFEST};
use crate::store::{CoverageManifest, PytestCovShare, ResultsFolder};

/// How long the report may take once the deadline has passed.
const TIME_AFTER_DEADLINE: Duration = Duration::from_secs(3);

/// Fails if another program's file is where the coverage of a suite with `settings` would go.
pub(crate) fn check_folder(out: &ResultsFolder, settings: &CoverageSettings) -> Result<()> {
    let reports = results_dir::coverage_reports(&settings.report.reports);
    out.check(reports.chain([COVERAGE_FRAGMENTS, COVERAGE_DATA, COVERAGE_MANIFEST]))
}

/// The options that make the runner measure a suite, and write its fragments into `out`.
pub(crate) fn for_runner(settings: &CoverageSettings, out: &ResultsFolder) -> Result<Measuring> {
    out.claim([COVERAGE_FRAGMENTS])?;
    let mut coverage =
        Measuring::new(repository::workspace()?.join(out.path()).join(COVERAGE_FRAGMENTS));
    coverage.project = Some(settings.folder.clone());
    coverage.source.clone_from(&settings.source);
    coverage.branch = settings.branch;
    Ok(coverage)
}

/// What the suites were to measure, and what they have so far.
#[derive(Default)]
pub(crate) struct Measurements(RefCell<State>);

#[derive(Default)]
struct State {
    /// The settings of the suite with the highest threshold. Among equals, those of the last that was
    /// measured, or else of one that was to be.
    settings: Option<CoverageSettings>,
    /// An interpreter that has measured a suite, and so is known to have coverage.py.
    python: Option<PathBuf>,
    /// The suites of this run that are to be measured, by their position in it.
    suites: BTreeMap<usize, MeasuredSuite>,
    /// The names of the measured suites that the flags leave out.
    unselected: Vec<String>,
    selects_tests: bool,
    /// The value of `coverage.fail-under`, for a run that measures no suite.
    fail_under: Option<f64>,
    pytest_cov: Vec<PytestCovShare>,
    /// What `[report]` leaves out, for each measured suite with a threshold.
    report_exclusions: BTreeSet<BTreeSet<String>>,
    /// The files that the total must have: those in `source`, and those of the project that a suite ran
    /// and left in place.
    lasting_files: BTreeSet<PathBuf>,
}

impl Measurements {
    /// Takes note of the suites that are to be measured, before any of them runs.
    pub(crate) fn expect(&self, run: &RunSettings) {
        let mut state = self.0.borrow_mut();
        for (index, spec) in run.suites.iter().enumerate().rev() {
            if let Some(settings) = &spec.before_setup.coverage {
                state.take_unless_laxer(settings);
                state.suites.insert(index, MeasuredSuite::new(spec, Progress::NotRun));
            }
        }
        state.unselected = run.unselected_measured_suites();
        state.selects_tests = run.selects_measured_tests();
        state.fail_under = run.coverage_threshold();
    }

    /// Takes note that the run stops early, with the suites for which `is_pending` holds yet to run.
    pub(crate) fn stop(&self, is_pending: impl Fn(usize) -> bool) {
        for (&index, suite) in &mut self.0.borrow_mut().suites {
            if is_pending(index) && matches!(suite.progress, Progress::NotRun) {
                suite.progress = Progress::Prevented;
            }
        }
    }

    /// Takes note that a suite begins, with its final `settings`.
    pub(crate) fn begin(
        &self,
        index: usize,
        spec: &SuiteSpec,
        settings: Option<&CoverageSettings>,
    ) {
        let mut state = self.0.borrow_mut();
        let Some(settings) = settings else {
            state.suites.remove(&index);
            return;
        };
        state.suites.insert(index, MeasuredSuite::new(spec, Progress::Prevented));
        if state.python.is_none() {
            state.take_unless_laxer(settings);
        }
    }

    /// Takes note of how a suite ended.
    pub(crate) fn end(
        &self,
        index: usize,
        spec: &SuiteSpec,
        settings: Option<CoverageSettings>,
        summary: &Summary,
    ) {
        if let Some(settings) = settings {
            let mut state = self.0.borrow_mut();
            let ended = Progress::Ended(Box::new(summary.clone()));
            state.suites.insert(index, MeasuredSuite::new(spec, ended));
            let is_lasting = |file: &&PathBuf| file.starts_with(&settings.folder) && file.exists();
            let traced = summary.measured.traced_files.iter().filter(is_lasting);
            state.lasting_files.extend(traced.chain(&summary.measured.source_files).cloned());
            if summary.measured_by.is_some() {
                state.take_unless_laxer(&settings);
                let own =
                    coverage_py_settings(&settings).ok().filter(|_| threshold_of(&settings).0);
                state
                    .report_exclusions
                    .extend(own.map(|it| report_exclusions(&it, &settings.variables)));
                state.python.clone_from(&summary.measured_by);
            }
        }
    }

    /// Takes note that a suite's data is among the fragments, though it has not run.
    pub(crate) fn reuse(&self, index: usize, spec: &SuiteSpec, python: &Path) {
        let mut state = self.0.borrow_mut();
        state.suites.insert(index, MeasuredSuite::new(spec, Progress::Reused));
        state.python.get_or_insert_with(|| python.into());
    }

    /// Keeps the data of a shard's own pytest-cov for `merge`. `variables` are the suite's.
    pub(crate) async fn keep_pytest_cov(
        &self,
        index: usize,
        spec: &SuiteSpec,
        summary: &Summary,
        variables: &Environment,
        out: &ResultsFolder,
        console: &Console,
    ) -> Result<()> {
        let Some(threshold) = &summary.measured.pytest_cov else { return Ok(()) };
        let share =
            pytest_cov::keep(threshold, index, &spec.labelled_title, variables, out, console)
                .await
                .map_err(|failure| failure.prefixed("cannot keep pytest-cov's data"))?;
        self.0.borrow_mut().pytest_cov.push(share);
        Ok(())
    }

    /// Combines the fragments and reports on them. A cancelled run keeps its fragments instead,
    /// and gets `None`. A part of a run has only some of the lines, and leaves its thresholds to `merge`.
    pub(crate) async fn report(
        self,
        out: &ResultsFolder,
        is_part: bool,
        context: &Context,
    ) -> Option<Conclusion> {
        let mut state = self.0.into_inner();
        let settings = state.settings.take().filter(|_| !state.suites.is_empty());
        let console = &context.console;
        let mut total = Total::default();
        total.fail_under = state.fail_under;
        if settings.is_none() && state.pytest_cov.is_empty() {
            total.partial = Some("no suite of this run is measured".into());
            return Some(total.conclude(Ok(None), console));
        }
        let _lap = console.time("Coverage");
        let mut manifest = CoverageManifest::new(settings.as_ref());
        if let Some(settings) = &settings {
            (total.has_threshold, total.fail_under) = threshold_of(settings);
            state.account(settings, &mut total, &mut manifest, console);
        }
        if is_part {
            total.partial = Some("this is one part of a run, and `merge` judges the whole".into());
        } else {
            total.excuse(&manifest.not_run, manifest.selects_tests);
            total.warn_of_unimported(&manifest.source_modules, console);
        }
        total.pytest_cov = state.pytest_cov.iter().map(|share| share.suite.clone()).collect();
        manifest.pytest_cov = std::mem::take(&mut state.pytest_cov);

        let reporting =
            state.combine_and_report(settings.as_ref(), &mut total, &mut manifest, out, console);
        let bounded = context.with_grace(TIME_AFTER_DEADLINE, reporting);
        let Some(figures) = context.cancellable(bounded.map(Ok)).await.ok()? else {
            let reason = format!("{DEADLINE_PASSED} during the coverage report");
            let late = Failure::new(Fault::Project, reason);
            total.lacks(late.clone());
            return Some(Conclusion { verdict: Err(late), ..total.conclude(Ok(None), console) });
        };
        Some(total.conclude(figures, console))
    }
}

impl State {
    /// Suites may have different files of coverage.py, and none may lose its threshold to another's.
    fn take_unless_laxer(&mut self, settings: &CoverageSettings) {
        let least = |settings| match threshold_of(settings) {
            (true, percent) => percent.unwrap_or(100.0),
            (false, _) => 0.0,
        };
        if self.settings.as_ref().is_none_or(|known| least(settings) >= least(known)) {
            self.settings = Some(settings.clone());
        }
    }

    fn summaries(&self) -> impl Iterator<Item = &Summary> {
        self.suites.values().filter_map(MeasuredSuite::summary)
    }

    /// Compares what each suite was to measure with what it left.
    fn account(
        &self,
        settings: &CoverageSettings,
        total: &mut Total,
        manifest: &mut CoverageManifest,
        console: &Console,
    ) {
        manifest.has_threshold = total.has_threshold;
        manifest.selects_tests = self.selects_tests;
        manifest.not_run.clone_from(&self.unselected);

        if self.report_exclusions.len() > 1 {
            total.lacks(exclusions_differ());
        }
        let own = coverage_py_settings(settings).ok();
        manifest.exclusions = own.as_ref().map(CoverageManifest::exclusions_of);
        let has_source = !settings.source.is_empty() || own.is_some_and(|own| own.has_source);
        for suite in self.suites.values() {
            suite.account(has_source, total, manifest, console);
        }
    }

    /// Also writes the manifest. Returns `None` if no suite was to be measured here.
    async fn combine_and_report(
        &self,
        settings: Option<&CoverageSettings>,
        total: &mut Total,
        manifest: &mut CoverageManifest,
        out: &ResultsFolder,
        console: &Console,
    ) -> Result<Option<Coverage>> {
        let mut data = None;
        if let Some(settings) = settings.filter(|_| self.python.is_some()) {
            match self.fragments(settings, out) {
                Ok(fragments) => data = self.combine(fragments, total, manifest, console).await,
                Err(failure) => total.lacks(failure),
            }
        }
        manifest.has_no_data = self.python.is_none();
        manifest.warnings =
            total.warnings.iter().map(|text| console.mask(text).into_owned()).collect();
        manifest.missing = total.missing(console);
        manifest.write(out)?;
        total.check_whole(console)?;

        let (Some(settings), Some(data), Some(program)) = (settings, data, self.python.clone())
        else {
            return match self.summaries().next() {
                Some(_) => Err(Failure::new(Fault::Project, "nothing was measured")),
                None => Ok(None),
            };
        };
        let python = Interpreter { program, args: Vec::new() };
        let mut options = settings.report.clone();
        options.may_be_absent = Some(CoverageManifest::paths(&manifest.gone));
        out.claim(results_dir::coverage_reports(&options.reports))?;
        super::report(data, &options, &python, &settings.variables, out.path(), total, console)
            .await
            .map(Some)
    }

    fn fragments(&self, settings: &CoverageSettings, out: &ResultsFolder) -> Result<Combine> {
        out.claim([COVERAGE_DATA])?;
        let out = repository::workspace()?.join(out.path());
        let mut combine = Combine::new(coverage_py_settings(settings).map_err(super::failure)?);
        combine.settings.data_file = out.join(COVERAGE_DATA);
        combine.inputs.push(Input::new(out.join(COVERAGE_FRAGMENTS)));
        // The files of a process that was killed count, so its unsaved lines only lower the total.
        let measured = self.summaries().map(|summary| &summary.measured);
        let files = measured.flat_map(|each| each.source_files.iter().chain(&each.traced_files));
        combine.sources = files.collect::<BTreeSet<_>>().into_iter().cloned().collect();
        Ok(combine)
    }

    /// Returns the settings whose data file is the combined one.
    async fn combine(
        &self,
        fragments: Combine,
        total: &mut Total,
        manifest: &mut CoverageManifest,
        console: &Console,
    ) -> Option<Settings> {
        let data = fragments.settings.clone();
        let mut gone = total.combine(fragments, console).await?.absent;
        // This fails, as it should, if the folder still holds data.
        let _ = fs::remove_dir(data.data_file.with_file_name(COVERAGE_FRAGMENTS));
        // Tests run generated files and delete them.
        gone.retain(|path| !self.lasting_files.contains(path));
        manifest.gone = CoverageManifest::portable_names(&gone);
        Some(data)
    }
}

fn coverage_py_settings(settings: &CoverageSettings) -> Result<Settings, Error> {
    settings.coverage_py_in(&settings.folder)
}

pub(crate) fn exclusions_differ() -> Failure {
    let hint = "one total covers all suites, so give them the same settings, or use `[run] omit`";
    Failure::usage("the suites differ in what coverage.py's `[report]` leaves out").with_hint(hint)
}

/// What `[report]` leaves out, in a form that is the same for suites that agree.
pub(crate) fn report_exclusions(own: &Settings, variables: &Environment) -> BTreeSet<String> {
    let options =
        own.exclusions.iter().filter_map(|it| it.strip_prefix("report.")?.split_once('='));
    // An INI file has a list as one text, and each suite has its own `TEMP_DIR`.
    let temp = variables.get("TEMP_DIR");
    let items = options.flat_map(|(_, list)| list.split(['\n', ','])).map(str::trim);
    let items =
        items.filter(|it| !it.is_empty() && temp.as_ref().is_none_or(|temp| !it.contains(temp)));
    items.map(String::from).collect()
}

/// Whether there is a threshold, and its value if that is known.
fn threshold_of(settings: &CoverageSettings) -> (bool, Option<f64>) {
    match (settings.report.fail_under, coverage_py_settings(settings)) {
        (Some(percent), _) => (percent > 0.0, Some(percent)),
        (None, Ok(own)) => (own.has_threshold, own.fail_under),
        // A mistake in coverage.py's configuration must not turn its threshold off.
        (None, Err(Error::Settings(problem))) => {
            let text = fs::read(problem.path).unwrap_or_default();
            (String::from_utf8_lossy(&text).contains("fail_under"), None)
        }
        (None, Err(_)) => (false, None),
    }
}
