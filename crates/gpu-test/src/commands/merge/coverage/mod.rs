//! The coverage of all parts together.

mod pytest_cov;
mod total;

use std::collections::BTreeSet;
use std::path::PathBuf;

use gpu_test_coverage::{Combined, Input, Settings};
use gpu_test_env::Environment;
use gpu_test_report::{CoverageNotes, Results, Status, Suite};

use crate::base::error::{Failure, Result};
use crate::base::words::suite_title;
use crate::cli::MergeArgs;
use crate::console::Console;
use crate::repository;
use crate::settings::EnvSpec;
use crate::store::{CoverageManifest, ResultsFolder};

/// What a part's results and its folder say of coverage.
pub(super) struct Part {
    name: String,
    pub(super) folder: PathBuf,
    commit: Option<String>,
    /// The results alone tell that a part was measured, so that lost files do not hide a threshold.
    has_total: bool,
    fail_under: Option<f64>,
    notes: CoverageNotes,
    /// The manifest if the folder has one, or why it cannot be read.
    manifest: Result<Option<CoverageManifest>, String>,
    /// The suites that were not skipped.
    suites: Vec<RanSuite>,
}

struct RanSuite {
    name: String,
    variant: Option<String>,
    /// The variables that the configuration gives the suite, which coverage.py's settings may use.
    variables: Option<Environment>,
    /// The name with the variant.
    title: String,
    /// The title with the labels, which all shards of the suite share.
    labelled_title: String,
    /// The version of the Python that ran it.
    python: Option<String>,
    /// False if other shards had all the tests.
    has_tests: bool,
}

impl Part {
    pub(super) fn new(name: String, folder: PathBuf, results: &Results) -> Self {
        let suites = results.suites.iter().filter(|suite| suite.status != Status::Skipped);
        let of_total = results.coverage.as_ref().and_then(|coverage| coverage.fail_under);
        Self {
            manifest: CoverageManifest::read(&folder).map_err(|error| format!("{error:#}")),
            commit: results.commit.clone(),
            has_total: results.coverage.is_some(),
            fail_under: of_total.or(results.coverage_notes.fail_under),
            notes: results.coverage_notes.clone(),
            suites: suites.map(RanSuite::new).collect(),
            name,
            folder,
        }
    }

    /// `config` is the whole run's, as this machine has it.
    pub(super) fn find_variables(&mut self, config: &EnvSpec, console: &Console) {
        for suite in &mut self.suites {
            suite.variables = config.variables_of(&suite.name, suite.variant.as_deref(), console);
        }
    }

    fn manifest(&self) -> Option<&CoverageManifest> {
        self.manifest.as_ref().ok()?.as_ref()
    }

    fn has_tests_of(&self, labelled_title: &str) -> bool {
        self.suites.iter().any(|suite| suite.has_tests && suite.labelled_title == labelled_title)
    }

    /// The part's data file `name`, with its paths mapped onto this checkout.
    fn input(&self, name: &str) -> Result<Input> {
        let mut input = Input::new(repository::workspace()?.join(&self.folder).join(name));
        if let Some(manifest) = self.manifest().filter(|manifest| !manifest.root.is_empty()) {
            input.roots.push((manifest.root.clone(), repository::current_root()));
        }
        Ok(input)
    }
}

impl RanSuite {
    fn new(suite: &Suite) -> Self {
        Self {
            name: suite.name.clone(),
            variant: suite.variant.clone(),
            variables: None,
            title: suite_title(&suite.name, suite.variant.as_deref()),
            labelled_title: suite.title(),
            python: suite
                .versions
                .iter()
                .find(|it| it.name == "python")
                .map(|it| it.version.clone()),
            // Every shard that collects a skipped file has an entry for it, whose id has no `::`.
            has_tests: suite.tests.iter().any(|test| test.id.contains("::")),
        }
    }
}

/// Sets the coverage of `results`, and judges every threshold that the parts left. `fail_under` is the
/// one in this machine's configuration, and `is_whole` says that no part is missing or cut short.
pub(super) async fn report(
    args: &MergeArgs,
    out: &ResultsFolder,
    parts: &[&Part],
    fail_under: Option<f64>,
    is_whole: bool,
    results: &mut Results,
    console: &Console,
) -> Result<()> {
    let mut failures = Vec::new();
    failures.extend(
        total::report(args, out, parts, fail_under, is_whole, results, console).await.err(),
    );
    if is_whole {
        failures.extend(pytest_cov::judge_all(args, parts, console).await);
    }
    let joined = failures.into_iter().reduce(|first, next| Failure {
        reason: format!("{}\n{}", first.reason, next.reason),
        hint: first.hint.or(next.hint),
        fault: first.fault,
    });
    joined.map_or(Ok(()), Err)
}

/// The variables of the suite with this labelled title, or else those of this process.
fn variables(parts: &[&Part], title: &str) -> Environment {
    let suites = parts.iter().flat_map(|part| &part.suites);
    let mut known =
        suites.filter(|it| it.labelled_title == title).filter_map(|it| it.variables.clone());
    known.next().unwrap_or_else(Environment::inherited)
}

/// The versions of Python that have run the suites of `parts` that are wanted.
fn pythons(parts: &[&Part], is_wanted: impl Fn(&Part, &str) -> bool) -> Vec<String> {
    let suites = parts.iter().flat_map(|&part| part.suites.iter().map(move |suite| (part, suite)));
    let wanted = suites.filter(|(part, suite)| is_wanted(part, &suite.labelled_title));
    wanted.filter_map(|(_, suite)| suite.python.clone()).collect()
}

/// Fails if the parts agree on what coverage.py leaves out, and `settings` leave out something else.
/// Parts that differ among themselves, as for each kind of device, leave the choice to this job.
fn check_exclusions<'a>(
    settings: &Settings,
    of_parts: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let of_parts: BTreeSet<_> = of_parts.collect();
    if of_parts.len() != 1 || of_parts.contains(&CoverageManifest::exclusions_of(settings)) {
        return Ok(());
    }
    Err(Failure::usage("coverage.py's settings leave out other code here than where the tests ran")
        .with_hint("give the variables that they use the same values in this job"))
}

/// Fails unless this machine has the source that `parts` have measured. Line numbers mean nothing in
/// another commit's files.
async fn check_checkout(parts: &[&Part], combined: Option<Combined>) -> Result<()> {
    let here = repository::head().await;
    let tested = parts.iter().find_map(|part| part.commit.as_ref());
    let absent = combined.filter(|all| all.absent.len() == all.sources).map(|all| all.absent);
    let problem = if let Some(first) = absent.iter().flatten().next() {
        let name = CoverageManifest::portable_name(first);
        format!("this machine lacks the measured source, such as {name}")
    } else if let Some((here, tested)) = here.zip(tested).filter(|(here, tested)| here != *tested) {
        format!("commit {tested:.12} was measured, but {here:.12} is checked out")
    } else {
        return Ok(());
    };
    Err(Failure::usage(problem).with_hint("merge in a checkout of the commit that was tested"))
}
