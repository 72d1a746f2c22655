//! The coverage of all parts together.

use std::collections::HashSet;
use std::path::PathBuf;

use gpu_test_coverage::{Combine, Input, Settings};
use gpu_test_env::Environment;
use gpu_test_report::{Coverage, Results};

use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::cli::MergeArgs;
use crate::console::Console;
use crate::repository;
use crate::settings::Interpreter;
use crate::stages::coverage;
use crate::store::CoverageManifest;
use crate::store::results_dir::COVERAGE_DATA;

/// A part that was measured, or was meant to be.
struct MeasuredPart {
    manifest: CoverageManifest,
    data_file: Option<PathBuf>,
}

/// Sets the coverage of `results`. `parts` has each part's name and folder, and `fail_under` is the
/// threshold in this machine's configuration.
///
/// Coverage changes the verdict only through a threshold, and a threshold that cannot be checked fails.
pub(super) async fn report(
    args: &MergeArgs,
    parts: &[&(String, PathBuf)],
    fail_under: Option<f64>,
    results: &mut Results,
    console: &Console,
) -> Result<()> {
    let mut measured = Vec::new();
    for (name, folder) in parts {
        let manifest = CoverageManifest::read(folder).or_fail_with(Fault::Project, name)?;
        let data_file = Some(folder.join(COVERAGE_DATA)).filter(|path| path.is_file());
        if manifest.is_some() || data_file.is_some() {
            measured.push(MeasuredPart { manifest: manifest.unwrap_or_default(), data_file });
        }
    }
    if measured.is_empty() {
        return Ok(());
    }
    let of_parts = measured.iter().filter_map(|part| part.manifest.fail_under);
    let fail_under = of_parts.chain(fail_under).reduce(f64::max);
    let has_threshold = fail_under.is_some_and(|percent| percent > 0.0)
        || measured.iter().any(|part| part.manifest.has_threshold);

    let mut failure =
        match combine_and_report(args, &measured, fail_under, has_threshold, console).await {
            Ok(figures) if has_threshold && figures.fail_under.is_none() => {
                Failure::usage("coverage.py's configuration that sets it is not here")
                    .with_hint("check out the commit that was tested before merging")
            }
            Ok(figures) => return coverage::check_threshold(results.coverage.insert(figures)),
            Err(failure) => failure,
        };
    let data_file = args.out.join(COVERAGE_DATA);
    if data_file.exists() {
        failure.reason =
            format!("{}; the combined data is in {}", failure.reason, data_file.display());
    }
    if has_threshold {
        return Err(failure.prefixed("`fail-under` cannot be judged"));
    }
    let failure = failure.prefixed("cannot report coverage");
    console.warning(&failure.as_warning());
    if let Some(suite) = results.suites.first_mut() {
        suite.warnings.push(console.mask(&failure.reason).into_owned());
    }
    Ok(())
}

async fn combine_and_report(
    args: &MergeArgs,
    parts: &[MeasuredPart],
    fail_under: Option<f64>,
    has_threshold: bool,
    console: &Console,
) -> Result<Coverage> {
    let workspace = repository::workspace()?;
    let root = repository::root(&workspace);
    let variables = Environment::inherited();
    let manifests = || parts.iter().map(|part| &part.manifest);
    let first = manifests().find(|manifest| !manifest.root.is_empty());
    let folder = first.map(|manifest| root.join(&manifest.folder));
    let folder = folder.filter(|folder| folder.is_dir()).unwrap_or(".".into());
    let mut settings =
        Settings::read(&folder, None, |name| variables.get(name)).map_err(coverage::failure)?;
    settings.data_file = workspace.join(&args.out).join(COVERAGE_DATA);

    let mut combine = Combine::new(settings.clone());
    combine.keep = true;
    for MeasuredPart { manifest, data_file } in parts {
        let Some(data_file) = data_file else { continue };
        let mut input = Input::new(workspace.join(data_file));
        if !manifest.root.is_empty() {
            input.roots.push((manifest.root.clone(), root.into()));
        }
        combine.inputs.push(input);
    }
    if combine.inputs.is_empty() {
        return Err(Failure::new(Fault::Project, "nothing was measured"));
    }
    let combined = coverage::combine(combine, console).await?;
    let has_threshold = has_threshold || settings.has_threshold;
    if has_threshold && !combined.skipped.is_empty() {
        return Err(Failure::new(Fault::Project, "the data of a part cannot be used"));
    }

    let deleted_by_tests: HashSet<_> = manifests().flat_map(|manifest| &manifest.gone).collect();
    let mut missing = CoverageManifest::portable_names(&combined.absent);
    missing.retain(|path| !deleted_by_tests.contains(path));
    if let [first, others @ ..] = &missing[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        let problem = format!("this machine lacks the measured source {first}{more}");
        // A total that leaves files out is better than no total, unless a threshold depends on it.
        if has_threshold || missing.len() == combined.sources {
            return Err(Failure::usage(problem)
                .with_hint("merge in a checkout of the commit that was tested"));
        }
        console.warning(&format!("{problem}, which the coverage leaves out"));
    }

    let python = Interpreter::from_flag(args.python.as_deref(), &variables)?;
    let mut options = CoverageManifest::union(manifests());
    options.fail_under = fail_under;
    options.base.clone_from(&args.base);
    coverage::report(settings, &options, &python, &variables, &args.out, console).await
}
