//! Combines coverage.py's data files, has it write its reports, and prints the figures.

mod measured;
mod pytest_cov;
mod suite;
mod total;

use std::path::Path;

use gpu_test_coverage::{Combine, Combined, Error, Problem, Report, Settings, Summary};
use gpu_test_env::Environment;
use gpu_test_report::{ChangedLines, Coverage};

pub(crate) use self::measured::{
    Measurements, check_folder, exclusions_differ, for_runner, report_exclusions,
};
pub(crate) use self::total::{Conclusion, Total};
use crate::base::background;
use crate::base::error::{Failure, Fault, Result};
use crate::base::values::CoverageReport;
use crate::console::Console;
use crate::repository::{self, changes};
use crate::settings::{Interpreter, ReportOptions};

/// How many changed files the console lists. The step summary has the rest.
const MAX_FILES_SHOWN: usize = 20;

/// Combines data files, and warns of each one that was skipped. For a total, use [`Total::combine`].
pub(crate) async fn combine(fragments: Combine, console: &Console) -> Result<Combined> {
    let outcome = combine_in_background(fragments, console).await;
    warn_of("skipped the coverage data", skipped(&outcome), console);
    outcome.map_err(failure)
}

/// Combines on another thread, so that signals are still handled.
async fn combine_in_background(fragments: Combine, console: &Console) -> Result<Combined, Error> {
    let on_this_thread = fragments.clone();
    let combining = background::run(move || fragments.run());
    let combined = combining.await.unwrap_or_else(|_| on_this_thread.run())?;
    warn_of("cannot delete", &combined.undeleted, console);
    Ok(combined)
}

fn skipped(outcome: &Result<Combined, Error>) -> &[Problem] {
    match outcome {
        Ok(Combined { skipped, .. }) | Err(Error::NoData { skipped, .. }) => skipped,
        Err(_) => &[],
    }
}

fn warn_of(what: &str, problems: &[Problem], console: &Console) {
    let workspace = repository::workspace().unwrap_or_default();
    for Problem { path, reason, .. } in problems {
        console.warning(&format!("{what} {}: {reason}", repository::relative(path, &workspace)));
    }
}

/// Writes the reports on the data file of `settings` into `out`, and prints the figures. The caller has
/// claimed their names.
///
/// A total that is too low is not an error here, since it belongs in the results all the same. The
/// caller passes the figures to [`check_threshold`].
pub(crate) async fn report(
    settings: Settings,
    options: &ReportOptions,
    python: &Interpreter,
    variables: &Environment,
    out: &Path,
    total: &mut Total,
    console: &Console,
) -> Result<Coverage> {
    let mut report = Report::new(settings);
    report.formats = options.reports.iter().filter_map(|report| report.format()).collect();
    report.out = repository::workspace()?.join(out);
    report.include.clone_from(&options.include);
    report.omit.clone_from(&options.omit);
    report.fail_under = options.fail_under;
    report.ignore_errors = options.ignore_errors;
    report.measured_by.clone_from(&options.measured_by);
    report.may_be_absent.clone_from(&options.may_be_absent);
    let changed = changes::lines(options.base.as_deref(), "**/*.py", console).await;
    if let (Err(reason), Some(_)) = (&changed, &options.base) {
        console.warning(&format!("the coverage of the changed lines is not known: {reason}"));
    }
    let knows_changes = changed.is_ok();
    report.changed = changed.unwrap_or_default();

    let summary = report.run(python.command(variables)).await.map_err(failure)?;
    for warning in &summary.warnings {
        total.warn(format!("coverage.py: {warning}"), console);
    }
    match (options.reports.contains(&CoverageReport::Text), options.table_is_data) {
        (true, true) => console.data(summary.table.trim_end()),
        (true, false) => console.line(summary.table.trim_end()),
        (false, _) => {}
    }
    for format in &report.formats {
        console.notice(&format!("Wrote {}", out.join(format.file_name()).display()));
    }

    let mut coverage = Coverage::new(summary.total, &summary.display);
    coverage.fail_under = summary.fail_under;
    coverage.too_low = summary.too_low;
    if knows_changes {
        coverage.changed = Some(changed_lines(summary));
    }
    print_figures(&coverage, console);
    Ok(coverage)
}

/// Fails if the total is under `fail-under`.
pub(crate) fn check_threshold(coverage: &Coverage) -> Result<()> {
    if coverage.too_low {
        return Err(Failure::new(Fault::Project, format!("the code is {coverage}")));
    }
    Ok(())
}

fn changed_lines(summary: Summary) -> ChangedLines {
    let root = repository::current_root();
    let mut changed = ChangedLines::default();
    changed.unmeasured =
        summary.unmeasured.iter().map(|path| repository::relative(path, &root)).collect();
    for (path, lines) in summary.changed {
        changed.statements += lines.statements;
        if !lines.missed.is_empty() {
            changed.missed.insert(repository::relative(&path, &root), lines.missed);
        }
    }
    changed
}

fn print_figures(coverage: &Coverage, console: &Console) {
    let changed = coverage.changed.as_ref().map(|changed| format!("; {changed}"));
    console.notice(&format!("Coverage: {}%{}", coverage.display, changed.unwrap_or_default()));
    let Some(changed) = &coverage.changed else { return };
    let missed = changed.missed_ranges().map(|(path, lines)| format!("not run: {path}: {lines}"));
    let unmeasured = changed.unmeasured.iter().map(|path| format!("not measured: {path}"));
    for lines in [missed.collect::<Vec<_>>(), unmeasured.collect()] {
        for line in lines.iter().take(MAX_FILES_SHOWN) {
            console.notice(&format!("  {line}"));
        }
        if lines.len() > MAX_FILES_SHOWN {
            console.notice(&format!("  and {} more", lines.len() - MAX_FILES_SHOWN));
        }
    }
}

/// Gives an error of the coverage library its exit code and its hint.
pub(crate) fn failure(error: Error) -> Failure {
    let (fault, hint) = match &error {
        Error::NoData { .. } => (
            Fault::Project,
            "were the tests measured? After `gpu-test run`, give --data-file gpu-test-results/.coverage",
        ),
        Error::NotInstalled(_) => {
            (Fault::Usage, "run `pip install coverage` there, or give --python")
        }
        Error::NoSource(_) => (
            Fault::Project,
            "report in a checkout of the commit that was tested. If the file was measured \
             elsewhere, map it with `[paths]` in coverage.py's settings; if it was temporary, `omit` it",
        ),
        Error::Report(_) => return Failure::of(Fault::Project, error),
        Error::Io { .. } => return Failure::of(Fault::Infrastructure, error),
        _ => return Failure::of(Fault::Usage, error),
    };
    Failure::of(fault, error).with_hint(hint)
}
