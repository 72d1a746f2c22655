//! The total of what gpu-test measured in all parts, and its threshold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use gpu_test_coverage::{Combine, Settings};
use gpu_test_env::Environment;
use gpu_test_report::{Coverage, Results};
use indexmap::IndexMap;

use super::Part;
use crate::base::error::{Failure, Fault, Result};
use crate::cli::MergeArgs;
use crate::console::Console;
use crate::repository;
use crate::settings::Interpreter;
use crate::stages::coverage::{self, Conclusion, Total};
use crate::store::results_dir::{self, COVERAGE_DATA};
use crate::store::{CoverageManifest, ResultsFolder};

const LOST_HINT: &str = "give `merge` each part's whole results folder, with its hidden files";

pub(super) async fn report(
    args: &MergeArgs,
    out: &ResultsFolder,
    parts: &[&Part],
    configured: Option<f64>,
    is_whole: bool,
    results: &mut Results,
    console: &Console,
) -> Result<()> {
    let measured: Vec<_> = parts.iter().copied().filter(|part| was_to_measure(part)).collect();
    if measured.is_empty() {
        return store(without_data(parts, configured, console), results);
    }
    let manifests = || measured.iter().filter_map(|part| part.manifest());
    // A part's results have the threshold as its own variables and coverage.py's settings made it.
    let of_parts = manifests().filter_map(|manifest| manifest.fail_under);
    let of_parts = of_parts.chain(measured.iter().filter_map(|part| part.fail_under));
    let fail_under = of_parts.chain(configured).reduce(f64::max);

    let mut total = Total::default();
    total.fail_under = fail_under;
    total.has_threshold = fail_under.is_some_and(|percent| percent > 0.0)
        || manifests().any(|manifest| manifest.has_threshold);
    if !is_whole {
        total.lacks(Failure::new(Fault::Project, "the parts are not those of one finished run"));
    }
    account(parts, &mut total, console);
    total.excuse(&never_run(parts), is_selection(&measured));

    let mut figures =
        combine_and_report(args, out, &measured, fail_under, &mut total, console).await;
    let data_file = args.out.join(COVERAGE_DATA);
    if let Err(failure) = &mut figures
        && out.has(COVERAGE_DATA)
    {
        failure.reason =
            format!("{}; the combined data is in {}", failure.reason, data_file.display());
    }
    store(total.conclude(figures, console), results)
}

fn store(Conclusion { coverage, notes, verdict }: Conclusion, results: &mut Results) -> Result<()> {
    if verdict.is_ok()
        && !notes.missing.is_empty()
        && let Some(suite) = results.suites.first_mut()
    {
        suite.warnings.push(format!("cannot report coverage: {}", notes.missing.join("\n")));
    }
    results.coverage = coverage;
    results.coverage_notes = notes;
    verdict
}

/// A part that knows of the threshold says so even if it measures nothing. If none does, the parts ran
/// with other settings than this machine's.
fn without_data(parts: &[&Part], configured: Option<f64>, console: &Console) -> Conclusion {
    let mut total = Total::default();
    total.fail_under = configured;
    total.has_threshold = configured.is_some_and(|percent| percent > 0.0);
    let is_known = parts.iter().any(|part| part.fail_under.is_some());
    let nothing_ran = parts.iter().all(|part| part.suites.is_empty());
    let figures = if total.has_threshold && !is_known && !nothing_ran {
        Err(Failure::new(Fault::Project, "no part was measured"))
    } else {
        total.partial = Some("no measured suite ran".into());
        Ok(None)
    };
    total.conclude(figures, console)
}

fn has_data(part: &Part) -> bool {
    part.folder.join(COVERAGE_DATA).is_file()
}

/// Whether the part's settings had gpu-test measure a suite, even one that then did not run there.
fn was_to_measure(part: &Part) -> bool {
    match &part.manifest {
        Ok(Some(manifest)) => manifest.has_settings(),
        Ok(None) => has_data(part) || needs_data(part),
        Err(_) => true,
    }
}

fn needs_data(part: &Part) -> bool {
    match part.manifest() {
        Some(manifest) => !manifest.has_no_data,
        None => part.has_total || !part.notes.missing.is_empty(),
    }
}

/// Whether the part's data is of this suite. Without a list, that is taken for all of its suites.
fn has_measured(part: &Part, labelled_title: &str) -> bool {
    match part.manifest().and_then(|manifest| manifest.suites.as_ref()) {
        Some(suites) => suites.iter().any(|title| title == labelled_title),
        None => was_to_measure(part),
    }
}

/// Compares what each part was to measure with what it left.
fn account(parts: &[&Part], total: &mut Total, console: &Console) {
    let listed = parts.iter().filter_map(|part| part.manifest()?.suites.as_ref());
    let measured_suites: BTreeSet<_> = listed.flatten().collect();
    let mut modules = BTreeMap::new();
    for part in parts {
        let gap = |what: &str| Failure::new(Fault::Project, format!("{}: {what}", part.name));
        let missing = match &part.manifest {
            Ok(Some(manifest)) => manifest.missing.clone(),
            Ok(None) => part.notes.missing.clone(),
            Err(problem) => vec![problem.clone()],
        };
        for reason in &missing {
            total.lacks(gap(reason));
        }
        if !missing.is_empty() {
            continue;
        }
        if needs_data(part) && !has_data(part) {
            let lost = gap(&format!("it was measured, but has no {COVERAGE_DATA}"));
            total.lacks(lost.with_hint(LOST_HINT));
        }
        for title in &measured_suites {
            if part.has_tests_of(title) && !has_measured(part, title) {
                total.lacks(gap(&format!("suite `{title}` ran there without being measured")));
            }
        }
        let Some(manifest) = part.manifest() else { continue };
        for warning in &manifest.warnings {
            total.warn(warning.clone(), console);
        }
        for (name, was_imported) in &manifest.source_modules {
            *modules.entry(name.clone()).or_default() |= was_imported;
        }
    }
    total.warn_of_unimported(&modules, console);
}

/// Whether some measured suite ran only in parts that selected among its tests.
fn is_selection(parts: &[&Part]) -> bool {
    let selects = |part: &&Part| part.manifest().is_some_and(|manifest| manifest.selects_tests);
    let (selecting, whole): (Vec<_>, Vec<_>) = parts.iter().copied().partition(selects);
    let whole: BTreeSet<_> =
        whole.iter().flat_map(|part| &part.suites).map(|suite| &suite.title).collect();
    let is_cut = |part: &&Part| {
        let mut measured = part.suites.iter().filter(|it| has_measured(part, &it.labelled_title));
        measured.any(|suite| !whole.contains(&suite.title))
    };
    selecting.iter().any(is_cut)
}

/// The measured suites that some part left out on purpose, and that no other part ran.
fn never_run(parts: &[&Part]) -> Vec<String> {
    let manifests = parts.iter().filter_map(|part| part.manifest());
    let mut titles: BTreeSet<_> = manifests.flat_map(|manifest| &manifest.not_run).collect();
    for part in parts {
        // A shard passes a suite that went whole to another shard, which may have skipped it.
        let not_run = part.manifest().map_or(&[][..], |manifest| &manifest.not_run);
        for suite in part.suites.iter().filter(|suite| !not_run.contains(&suite.title)) {
            titles.remove(&suite.name);
            titles.remove(&suite.title);
        }
    }
    titles.into_iter().cloned().collect()
}

/// coverage.py's settings for the total, with the variables that give them. As in `run`, those of the suite
/// with the highest threshold count, and suites with a threshold must agree on what is left out.
fn strictest_settings(parts: &[&Part], folder: &Path) -> Result<(Settings, Environment)> {
    // Among equals the first of these counts, which is the last that its part has measured.
    let mut by_suite = IndexMap::new();
    for part in parts {
        let measured = part.suites.iter().filter(|it| has_measured(part, &it.labelled_title));
        by_suite.extend(measured.rev().filter_map(|it| Some((&it.title, it.variables.as_ref()?))));
    }
    let read = |variables: &Environment| {
        Settings::read(folder, None, |name| variables.get(name)).map(|it| (it, variables.clone()))
    };
    let mut suites = by_suite.into_values();
    let first = suites.next().map_or_else(|| read(&Environment::inherited()), read);
    let first = first.map_err(coverage::failure)?;
    // A suite's set-up may have written its file. Only a threshold cannot do without that.
    let has_threshold = parts.iter().any(|part| part.manifest().is_some_and(|it| it.has_threshold));
    let others = suites.map(read).filter(|settings| has_threshold || settings.is_ok());
    let others: Vec<_> = others.collect::<Result<_, _>>().map_err(coverage::failure)?;

    let configured = parts.iter().filter_map(|part| part.manifest()?.fail_under).reduce(f64::max);
    let least = |it: &Settings| {
        configured.or(it.fail_under).unwrap_or(if it.has_threshold { 100.0 } else { 0.0 })
    };
    let judged = others.iter().chain([&first]).filter(|(settings, _)| least(settings) > 0.0);
    let exclusions: BTreeSet<_> = judged
        .map(|(settings, variables)| coverage::report_exclusions(settings, variables))
        .collect();
    if exclusions.len() > 1 {
        return Err(coverage::exclusions_differ());
    }
    let stricter = |best: (Settings, _), next: (Settings, _)| {
        if least(&next.0) > least(&best.0) { next } else { best }
    };
    Ok(others.into_iter().fold(first, stricter))
}

/// Returns `None` if no part had a suite to measure. `fail_under` outranks coverage.py's.
async fn combine_and_report(
    args: &MergeArgs,
    out: &ResultsFolder,
    parts: &[&Part],
    fail_under: Option<f64>,
    total: &mut Total,
    console: &Console,
) -> Result<Option<Coverage>> {
    let workspace = repository::workspace()?;
    let root = repository::root(&workspace);
    let manifests = || parts.iter().filter_map(|part| part.manifest());
    let folder = manifests().next().map(|manifest| root.join(&manifest.folder));
    let folder = folder.filter(|folder| folder.is_dir()).unwrap_or(".".into());
    let (mut settings, variables) = strictest_settings(parts, &folder)?;
    settings.data_file = workspace.join(&args.out).join(COVERAGE_DATA);
    if fail_under.is_none() {
        total.has_threshold |= settings.has_threshold;
        total.fail_under = total.fail_under.or(settings.fail_under);
    }

    let mut combine = Combine::new(settings.clone());
    combine.keep = true;
    for part in parts.iter().filter(|part| has_data(part)) {
        combine.inputs.push(part.input(COVERAGE_DATA)?);
    }
    if combine.inputs.is_empty() {
        total.check_whole(console)?;
        if total.partial.is_none() {
            return Err(Failure::new(Fault::Project, "nothing was measured"));
        }
        return Ok(None);
    }
    out.claim([COVERAGE_DATA])?;
    let combined = total.combine(combine, console).await;
    total.check_whole(console)?;
    super::check_checkout(parts, combined).await?;
    let is_configured = manifests().any(|manifest| manifest.fail_under.is_some());
    let is_from_coverage_py = manifests().any(|manifest| manifest.has_threshold) && !is_configured;
    if is_from_coverage_py && !settings.has_threshold {
        return Err(Failure::usage("coverage.py's configuration that sets it is not here")
            .with_hint("check out the commit that was tested before merging"));
    }

    let exclusions = manifests().filter_map(|manifest| manifest.exclusions.as_ref());
    super::check_exclusions(&settings, exclusions)?;

    let python = Interpreter::from_flag(args.python.as_deref(), &Environment::inherited())?;
    let mut options = CoverageManifest::union(manifests());
    let has_settings =
        is_from_coverage_py || !(settings.exclusions.is_empty() && options.include.is_empty());
    if has_settings && manifests().map(|it| &it.folder).collect::<BTreeSet<_>>().len() > 1 {
        let problem =
            "the parts were measured in different folders, and one's settings do not fit all";
        return Err(Failure::usage(problem).with_hint("merge each project's parts by themselves"));
    }
    options.measured_by = super::pythons(parts, has_measured);
    options.fail_under = fail_under;
    options.base.clone_from(&args.base);
    options.may_be_absent =
        Some(CoverageManifest::paths(manifests().flat_map(|manifest| &manifest.gone)));
    out.claim(results_dir::coverage_reports(&options.reports))?;
    coverage::report(settings, &options, &python, &variables, &args.out, total, console)
        .await
        .map(Some)
}
