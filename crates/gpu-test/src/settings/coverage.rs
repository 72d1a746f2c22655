//! `-c` and the key `coverage`.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use gpu_test_coverage::{Error, Settings};
use gpu_test_env::Environment;
use gpu_test_runner::{Options, Work};
use path_clean::clean;

use super::env::{EnvSpec, ResolvedEnv};
use super::narrowing::Narrowing;
use super::pytest_args;
use super::run::RunSettings;
use super::suite::SuiteSpec;
use crate::base::error::{Failure, Result};
use crate::base::values::{self, CoverageReport};
use crate::cli::{ReportFlags, RunArgs};
use crate::config::{List, Scope, Value};
use crate::repository;

/// Which reports to make. The flags of `coverage report` can say all of it, so they are its type.
pub(crate) type ReportOptions = ReportFlags;

/// How one suite is measured and reported on.
#[derive(Clone)]
pub(crate) struct CoverageSettings {
    /// Where coverage.py's configuration is looked for, and where relative paths start.
    pub(crate) folder: PathBuf,
    pub(crate) source: Vec<String>,
    pub(crate) branch: Option<bool>,
    pub(crate) report: ReportOptions,
    /// The suite's variables, which coverage.py's configuration may use.
    pub(crate) variables: Environment,
}

impl CoverageSettings {
    /// Returns `None` for a suite that is not measured. Its keys are checked all the same.
    pub(super) fn resolve(
        args: &RunArgs,
        spec: &EnvSpec,
        env: &ResolvedEnv,
        suite_folder: &Path,
    ) -> Result<Option<Self>> {
        let file = spec.resolver(env);
        let scope = &spec.scope;
        let is_on_for_all = scope.is_coverage_on(file)?;
        let is_on_for_suite = file.parse(scope.get_own(|keys| &keys.coverage), values::boolean)?;

        // All suites are reported on together, so a suite's own folder does not count.
        let folder = scope.shared_levels().rev().find_map(|keys| keys.working_directory);
        let folder = file.folder(folder)?.map_or_else(repository::workspace, Ok)?;
        let file_names =
            |list: Option<&List<Value>>| file.file_names(list.map_or(&[], |list| list));
        let mut source = file_names(scope.coverage(|keys| &keys.source))?;
        // An entry is a folder or else an importable name, and tests may run in another folder.
        for entry in source.iter_mut().filter(|entry| folder.join(entry).is_dir()) {
            *entry = folder.join(&entry).to_string_lossy().into();
        }
        let branch = file.parse(scope.coverage(|keys| &keys.branch), values::boolean)?;
        let report = ReportOptions {
            reports: match scope.coverage(|keys| &keys.reports) {
                Some(reports) => file.parse_each(reports, report_name)?,
                None => CoverageReport::DEFAULT.into(),
            },
            include: file_names(scope.coverage(|keys| &keys.include))?,
            omit: file_names(scope.coverage(|keys| &keys.omit))?,
            fail_under: spec.coverage_threshold(env)?,
            base: args.base.clone(),
            ..ReportOptions::default()
        };
        if !is_on_for_suite.unwrap_or(args.coverage || is_on_for_all) {
            return Ok(None);
        }
        let settings = Self { folder, source, branch, report, variables: env.variables.clone() };
        settings.check_no_threshold_is_lost(suite_folder)?;
        Ok(Some(settings))
    }

    /// coverage.py's configuration in `folder`, with the suite's variables.
    pub(crate) fn coverage_py_in(&self, folder: &Path) -> Result<Settings, Error> {
        Settings::read(folder, None, |name| self.variables.get(name))
    }

    /// One total is judged for all suites, so a threshold in a suite's own folder cannot be honoured.
    fn check_no_threshold_is_lost(&self, suite_folder: &Path) -> Result<()> {
        let of_total = self.coverage_py_in(&self.folder).ok();
        let is_stricter = |own: Settings| match (own.fail_under, &of_total) {
            (Some(least), total) => {
                least > total.as_ref().and_then(|it| it.fail_under).unwrap_or(0.0)
            }
            // A plugin's threshold is not known before the report.
            (None, total) => {
                own.has_threshold && !total.as_ref().is_some_and(|it| it.has_threshold)
            }
        };
        if self.report.fail_under.is_some()
            || !self.coverage_py_in(suite_folder).is_ok_and(is_stricter)
        {
            return Ok(());
        }
        let folder = repository::relative(suite_folder, &repository::workspace()?);
        Err(Failure::usage(format!(
            "coverage.py's `fail_under`, or one that its `plugins` may set, in a suite's folder, \
             {folder}, would not be judged"
        ))
        .with_hint(
            "set `working-directory` at the top level, or `coverage.fail-under` for the total of \
             all suites",
        ))
    }
}

impl EnvSpec {
    /// The value of `coverage.fail-under`.
    pub(crate) fn coverage_threshold(&self, env: &ResolvedEnv) -> Result<Option<f64>> {
        let key = self.scope.coverage(|keys| &keys.fail_under);
        self.resolver(env).parse(key, values::percentage)
    }
}

impl RunSettings {
    /// The names of the suites that would be measured, had the flags not left them out.
    pub(crate) fn unselected_measured_suites(&self) -> Vec<String> {
        let (Some(first), Ok(env)) = (self.suites.first(), self.env.before_setup()) else {
            return Vec::new();
        };
        let file = self.env.resolver(env);
        let config = &self.env.scope;
        let by_default = first.args.coverage || config.is_coverage_on(file).unwrap_or(true);
        let is_measured = |scope: &Scope| {
            let own = file.parse(scope.get_own(|keys| &keys.coverage), values::boolean);
            own.ok().flatten().unwrap_or(by_default)
        };
        let mut titles = Vec::new();
        for name in config.suite_names() {
            let chosen: Vec<_> = self.suites.iter().filter(|suite| suite.name == name).collect();
            let variants = config.suite(name).and_then(|suite| suite.variants());
            if chosen.is_empty() {
                if variants.map_or(by_default, |all| all.iter().any(is_measured)) {
                    titles.push(name.into());
                }
                continue;
            }
            let is_left_out = |it: &Scope| chosen.iter().all(|own| own.variant != it.variant);
            let others = variants.iter().flatten().filter(|it| is_left_out(it) && is_measured(it));
            titles.extend(others.map(Scope::title));
        }
        titles
    }

    /// The value of `coverage.fail-under`, if that is known before set-up.
    pub(crate) fn coverage_threshold(&self) -> Option<f64> {
        self.env.coverage_threshold(self.env.before_setup().ok()?).ok()?
    }

    /// Whether the command line surely picks some of the tests. A named folder may hold all of them.
    pub(crate) fn selects_tests(&self) -> bool {
        self.selects_tests_of(&self.suites.iter())
    }

    /// As [`Self::selects_tests`], for the suites that are measured.
    pub(crate) fn selects_measured_tests(&self) -> bool {
        self.selects_tests_of(&self.suites.iter().filter(|it| it.before_setup.coverage.is_some()))
    }

    fn selects_tests_of<'a>(&self, suites: &(impl Iterator<Item = &'a SuiteSpec> + Clone)) -> bool {
        // Only a `pytest` suite gets the arguments.
        let selects = |suite: &SuiteSpec| {
            suite.before_setup.runner.work == Work::Pytest
                && pytest_args::surely_select(&suite.args.pytest_args)
        };
        let is_narrowed = match &*self.narrowing {
            Narrowing::None => false,
            Narrowing::Failed(_) => true,
            Narrowing::Named(tests) => {
                let paths = tests.iter().filter_map(|test| test.path.as_ref());
                let folders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
                let is_left_out = |path: PathBuf| !folders.iter().any(|it| path.starts_with(it));
                folders.len() < tests.len() || suites.clone().flat_map(own_paths).any(is_left_out)
            }
        };
        is_narrowed || suites.clone().any(selects)
    }
}

/// The files and folders that a suite's keys name as its tests.
fn own_paths(suite: &SuiteSpec) -> Vec<PathBuf> {
    let Options { work, directory, pytest_args: args, .. } = &suite.before_setup.runner;
    let paths = if let Work::Scripts(files) = work {
        files.clone()
    } else {
        let paths = pytest_args::paths(args).into_iter();
        paths.filter(|(_, is_sure)| *is_sure).map(|(path, _)| path.into()).collect()
    };
    paths.iter().map(|path| clean(directory.join(path))).collect()
}

fn report_name(text: &str) -> Result<CoverageReport, String> {
    let unknown = |_| "the reports are text, json, xml, lcov and html".into();
    CoverageReport::from_str(text, true).map_err(unknown)
}
