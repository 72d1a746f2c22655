//! Judges the thresholds of the suites' own pytest-cov, each on the data of all of its shards.

use std::collections::BTreeSet;

use gpu_test_coverage::{Combine, Report, Settings};
use gpu_test_env::Environment;
use gpu_test_report::Coverage;

use super::Part;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::cli::MergeArgs;
use crate::console::Console;
use crate::repository;
use crate::settings::Interpreter;
use crate::stages::coverage::{self, Total};
use crate::store::CoverageManifest;

/// Returns a failure for each threshold that is not met, or cannot be judged.
pub(super) async fn judge_all(
    args: &MergeArgs,
    parts: &[&Part],
    console: &Console,
) -> Vec<Failure> {
    let titles: BTreeSet<_> = parts.iter().flat_map(|part| &part.notes.pytest_cov).collect();
    let mut failures = Vec::new();
    for title in titles {
        let failure = match figures(args, parts, title, console).await {
            Ok(figures) => {
                console.notice(&format!("Suite {title}, by pytest-cov: {figures}"));
                coverage::check_threshold(&figures).err().map(|low| low.prefixed("by pytest-cov"))
            }
            Err(failure) => Some(failure.prefixed("pytest-cov's threshold cannot be judged")),
        };
        failures.extend(failure.map(|failure| failure.prefixed(format!("suite `{title}`"))));
    }
    failures
}

async fn figures(
    args: &MergeArgs,
    parts: &[&Part],
    title: &str,
    console: &Console,
) -> Result<Coverage> {
    let mut total = Total::default();
    let mut shares = Vec::new();
    let mut inputs = Vec::new();
    for part in parts {
        let mut own = part.manifest().into_iter().flat_map(|manifest| &manifest.pytest_cov);
        if let Some(share) = own.find(|share| share.suite == title) {
            shares.push(share);
            if let Some(name) = &share.data_file {
                inputs.push(part.input(name)?);
            }
        } else if part.has_tests_of(title) {
            total.lacks(Failure::new(Fault::Project, format!("{} has no data for it", part.name)));
        }
    }
    total.check_whole(console)?;
    let strictest = shares.iter().max_by(|a, b| a.fail_under.total_cmp(&b.fail_under));
    let Some(share) = strictest.filter(|_| !inputs.is_empty()) else {
        return Err(Failure::new(Fault::Project, "nothing was measured"));
    };

    let root = repository::current_root();
    let variables = super::variables(parts, title);
    let rcfile = share.rcfile.as_ref().map(|name| root.join(name));
    let folder = root.join(&share.folder);
    let mut settings = Settings::read(&folder, rcfile.as_deref(), |name| variables.get(name))
        .map_err(coverage::failure)?;
    let scratch = tempfile::tempdir().or_fail(Fault::Infrastructure)?;
    settings.data_file = scratch.path().join("combined");
    let mut combine = Combine::new(settings.clone());
    combine.inputs = inputs;
    combine.keep = true;
    let combined = total.combine(combine, console).await;
    total.check_whole(console)?;
    super::check_checkout(parts, combined).await?;
    let exclusions = shares.iter().filter_map(|share| share.exclusions.as_ref());
    super::check_exclusions(&settings, exclusions)?;

    let mut report = Report::new(settings);
    report.fail_under = Some(share.fail_under);
    report.precision = Some(share.precision);
    // pytest-cov leaves out what it cannot parse, and the verdict has to be the one that it gives.
    report.ignore_errors = true;
    report.measured_by = super::pythons(parts, |_, suite| suite == title);
    report.may_be_absent =
        Some(CoverageManifest::paths(shares.iter().flat_map(|share| &share.gone)));
    let python = Interpreter::from_flag(args.python.as_deref(), &Environment::inherited())?;
    let summary = report.run(python.command(&variables)).await.map_err(coverage::failure)?;
    let mut figures = Coverage::new(summary.total, summary.display);
    figures.fail_under = summary.fail_under;
    figures.too_low = summary.too_low;
    Ok(figures)
}
