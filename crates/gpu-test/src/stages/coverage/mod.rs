//! Combines coverage.py's data files, has it write its reports, and prints the figures.

mod measured;

use std::path::Path;

use gpu_test_coverage::{Combine, Combined, Error, Problem, Report, Settings, Summary};
use gpu_test_env::Environment;
use gpu_test_report::{ChangedLines, Coverage};

pub(crate) use self::measured::{Measurements, erase_earlier, for_runner};
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::values::CoverageReport;
use crate::console::Console;
use crate::repository::{self, changes};
use crate::settings::{Interpreter, ReportOptions};

/// How many files with missed lines the console lists. The step summary has the rest.
const MAX_FILES_SHOWN: usize = 20;

/// Combines data files, and warns of each one that was skipped or could not be deleted.
pub(crate) async fn combine(fragments: Combine, console: &Console) -> Result<Combined> {
    // This runs on another thread so that signals are still handled.
    let combining = tokio::task::spawn_blocking(move || fragments.run());
    let outcome = combining.await.or_fail(Fault::Infrastructure)?;
    let (skipped, undeleted): (&[Problem], &[Problem]) = match &outcome {
        Ok(combined) => (&combined.skipped, &combined.undeleted),
        Err(Error::NoData { skipped, .. }) => (skipped, &[]),
        Err(_) => (&[], &[]),
    };
    let workspace = repository::workspace()?;
    for (problems, what) in [(skipped, "skipped the coverage data"), (undeleted, "cannot delete")] {
        for Problem { path, reason, .. } in problems {
            console
                .warning(&format!("{what} {}: {reason}", repository::relative(path, &workspace)));
        }
    }
    outcome.map_err(failure)
}

/// Writes the reports on the data file of `settings` into `out`, and prints the figures.
///
/// A total that is too low is not an error here, since it belongs in the results all the same. The
/// caller passes the figures to [`check_threshold`].
pub(crate) async fn report(
    settings: Settings,
    options: &ReportOptions,
    python: &Interpreter,
    variables: &Environment,
    out: &Path,
    console: &Console,
) -> Result<Coverage> {
    let mut report = Report::new(settings);
    report.formats = options.reports.iter().filter_map(|report| report.format()).collect();
    report.out = repository::workspace()?.join(out);
    report.include.clone_from(&options.include);
    report.omit.clone_from(&options.omit);
    report.fail_under = options.fail_under;
    report.ignore_errors = options.ignore_errors;
    let changed = changes::lines(options.base.as_deref(), "**/*.py", console).await;
    if let (Err(reason), Some(_)) = (&changed, &options.base) {
        console.warning(&format!("the coverage of the changed lines is not known: {reason}"));
    }
    let knows_changes = changed.is_ok();
    report.changed = changed.unwrap_or_default();

    let summary = report.run(python.command(variables)).await.map_err(failure)?;
    for warning in &summary.warnings {
        console.warning(&format!("coverage.py: {warning}"));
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
    for (path, lines) in changed.missed_ranges().take(MAX_FILES_SHOWN) {
        console.notice(&format!("  not run: {path}: {lines}"));
    }
    if changed.missed.len() > MAX_FILES_SHOWN {
        console.notice(&format!("  and {} more", changed.missed.len() - MAX_FILES_SHOWN));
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
            "if it was measured elsewhere, map it with `[paths]` in coverage.py's settings; \
             if it was temporary, `omit` it or set `ignore_errors`",
        ),
        Error::Report(_) => return Failure::of(Fault::Project, error),
        Error::Io { .. } => return Failure::of(Fault::Infrastructure, error),
        _ => return Failure::of(Fault::Usage, error),
    };
    Failure::of(fault, error).with_hint(hint)
}
