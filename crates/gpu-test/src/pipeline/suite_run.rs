//! Takes one suite, whose requirements are met, through its tests.

use std::pin::pin;
use std::time::{Duration, Instant};

use gpu_test_report::{Record, RerunLine, Status};
use gpu_test_runner::{Options, Summary, Work};

use super::resuming::{self, Resumed};
use super::suite_observer::SuiteObserver;
use super::suite_queue::{Overlap, reason_to_stop};
use super::{Run, SuiteRef, gpu_claims};
use crate::base::error::{Fault, Result};
use crate::console::SuiteDisplay;
use crate::context::Context;
use crate::environment::TempResources;
use crate::settings::{CoverageSettings, SuiteSettings, SuiteSpec};
use crate::stages::require::RequirementCheck;
use crate::stages::resume::CoverageSaver;
use crate::stages::{coverage, execute};

/// How long after the last test a suite waits for the list of its packages. Without that list it
/// cannot be resumed.
const LISTING_LIMIT: Duration = Duration::from_secs(20);
/// The same, after a signal or the deadline.
const LISTING_GRACE: Duration = Duration::from_secs(1);

pub(super) async fn run_tests(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    temp: &TempResources,
    overlap: Overlap,
) -> Result<()> {
    let Run { settings, context, record, .. } = run;
    let SuiteSettings {
        runner: mut options,
        requirement,
        max_gpus,
        learns_limits,
        coverage,
        mut warnings,
    } = suite.spec.resolve(&check.env)?;
    if !suite.apply(&run.changed_files, &mut options) {
        record.end_with_nothing_to_run(suite);
        return Ok(());
    }
    run.measurements.begin(suite.index, suite.spec, coverage.as_ref());
    let mut saver = None;
    if let Some(coverage) = &coverage {
        options.coverage = Some(coverage::for_runner(coverage, record.out())?);
        saver = Some(CoverageSaver::new(suite.index, suite.spec, record.out())?);
    }
    record.add(suite, Record::Invocation(suite.spec.invocation(&options.work, &check.env)));
    let preparing = resuming::prepare(run, suite, check, temp, saver.as_ref(), &mut options);
    let Resumed::Partly { failures, listing } = context.bounded(preparing).await? else {
        return Ok(());
    };

    // The history may have grown since an earlier attempt, so this is no part of the identity.
    if learns_limits {
        let limits = suite.learn_limits(&mut options);
        context.console.notice(&format!("Suite {}: {limits}", suite.spec.title));
    }
    run.gpus.give(&check.gpus, &requirement.hardware, &mut options);
    warnings.extend(execute::warn_of_hidden_cards(&check.gpus, &requirement.hardware));
    if options.gpus.per_worker.is_some() {
        warnings.extend(execute::warn_of_mixed_cards(&check.gpus, &check.env));
    }
    let overlaps = overlap.is_some();
    if overlaps && max_gpus.is_none() {
        gpu_claims::share(run, suite, check, &mut options).await;
        if reason_to_stop(run).is_some() {
            return Ok(());
        }
    }
    if overlaps {
        keep_coverage_data_apart(temp, &mut options);
    }
    drop(overlap);
    options.deadline = context.deadline.cap(options.deadline);
    options.fail_fast = settings.fail_fast;

    let _lap = context.console.time(&format!("Suite {}", suite.spec.labelled_title));
    let start = Instant::now();
    record.add(suite, Record::Began((start - context.console.start()).as_secs_f64()));
    let rerun = record_how_to_repeat(run, suite, check, &options);
    for warning in warnings {
        context.console.warning(&warning);
        record.add(suite, Record::Warning(warning));
    }
    let display = SuiteDisplay::begin(&context.console, &suite.spec.labelled_title, overlaps);
    let saver = saver.as_ref();
    let mut observer = SuiteObserver::begin(run, suite, &options, rerun, failures, saver);
    let tests =
        execute::run_tests(suite.spec, &options, display, record.out(), &mut observer, context);
    let journal = |entry| record.add(suite, entry);
    let saving = async {
        match saver.filter(|_| options.is_plain_pytest()) {
            Some(saver) => saver.keep_saving(journal).await,
            None => std::future::pending().await,
        }
    };
    let outcome = tokio::select! {
        outcome = beside(listing, Box::pin(tests), context) => outcome,
        never = Box::pin(saving) => match never {},
    };
    match outcome {
        Ok(mut summary) => {
            check_gpus_after(run, suite, check, &mut summary).await;
            if summary.status == Status::Passed {
                observer.on_pass();
            }
            if let Some(saver) = saver {
                saver.finish(&summary, journal).await;
            }
            end(run, suite, check, coverage, &summary, start.elapsed()).await;
        }
        Err(failure) => {
            record.fail(&failure);
            record.end(suite.index, Status::Error, Some(&failure.reason), start.elapsed());
        }
    }
    Ok(())
}

/// Takes note of the sick GPUs, and keeps the suite from passing if it has lost one unawares.
async fn check_gpus_after(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    summary: &mut Summary,
) {
    run.gpus.withdraw(&summary.withdrawn, &check.gpus);
    // A lost GPU may also be why a test has failed.
    let may_be_green = summary.status == Status::Passed || summary.has_no_tests;
    if (may_be_green || summary.status == Status::Failed)
        && check.requires_gpus()
        && let Err(failure) = run.context.bounded(run.gpus.check_none_is_lost(&check.gpus)).await
        && (may_be_green || failure.fault == Fault::Infrastructure)
    {
        // A later run must not reuse the passes.
        run.record.add(suite, Record::SessionFailed);
        let is_cancelled = run.context.cancel.is_cancelled();
        summary.status = if is_cancelled { Status::Cancelled } else { failure.fault.status() };
        summary.out_of_gpus = failure.fault == Fault::Infrastructure;
        summary.has_no_tests = false;
        summary.reason = Some(failure.reason);
        summary.hint = failure.hint;
    }
}

fn record_how_to_repeat(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    options: &Options,
) -> RerunLine {
    let mut arguments = suite.spec.portable_arguments(&options.work);
    for word in &mut arguments {
        run.context.console.mask_in_place(word);
    }
    let mut line = suite.spec.rerun_line(options, &arguments, &check.env);
    run.context.console.mask_in_place(&mut line.after);
    let hash_seed = SuiteSpec::hash_seed(options, &check.env);
    run.record.add(suite, Record::Repeatable { arguments, hash_seed, line: line.clone() });
    line
}

async fn end(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    coverage: Option<CoverageSettings>,
    summary: &Summary,
    time: Duration,
) {
    let Run { settings, context, record, measurements, .. } = run;
    // Another suite may have the tests that the command line asks for.
    let is_selection = settings.selects_tests() && settings.suites.len() > 1;
    if summary.has_no_tests
        && (settings.is_narrowed() || (is_selection && summary.status != Status::Passed))
    {
        record.end_unselected(suite, time);
    } else {
        record.end_with_summary(suite, summary, time).await;
    }
    measurements.end(suite.index, suite.spec, coverage, summary);
    let variables = &check.env.variables;
    let keeping = measurements.keep_pytest_cov(
        suite.index,
        suite.spec,
        summary,
        variables,
        record.out(),
        &context.console,
    );
    if let Err(failure) = keeping.await {
        record.fail(&failure);
    }
}

/// pytest-cov erases and combines all data files of one name, and so would take those of other suites.
fn keep_coverage_data_apart(temp: &TempResources, options: &mut Options) {
    if !matches!(options.work, Work::Shell(_)) {
        options.unlisted_env.push(("COVERAGE_FILE".into(), temp.folder().join(".coverage").into()));
    }
}

/// Awaits `tests`, and meanwhile `listing`, so that it costs them no time.
async fn beside<T>(
    listing: impl Future<Output = ()>,
    tests: impl Future<Output = T>,
    context: &Context,
) -> T {
    let mut tests = pin!(tests);
    let mut listing = pin!(listing);
    tokio::select! {
        biased;
        outcome = &mut tests => {
            let _ = tokio::time::timeout(LISTING_LIMIT, context.with_grace(LISTING_GRACE, listing)).await;
            outcome
        }
        () = &mut listing => tests.await,
    }
}
