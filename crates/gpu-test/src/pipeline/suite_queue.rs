//! Decides which suite runs next, and takes it through its steps, its requirements and its tests.

use std::pin::pin;
use std::time::{Duration, Instant};

use gpu_test_report::{Record, Status};
use gpu_test_runner::{Options, Work};
use tokio::sync::oneshot;

use super::running::RunningSuites;
use super::{Run, SuiteRef, gpu_claims, requirements};
use crate::base::error::{Fault, Result};
use crate::console::SuiteDisplay;
use crate::context::DEADLINE_PASSED;
use crate::environment::{SuitePython, TempResources};
use crate::settings::SuiteSettings;
use crate::stages::require::RequirementCheck;
use crate::stages::setup::{StepResources, StepRunner};
use crate::stages::{coverage, execute};

/// How long after the last test a suite waits for the versions of its packages.
const VERSION_PROBE_GRACE: Duration = Duration::from_secs(1);

/// Set for a suite that runs beside others. Dropping it lets the next one start.
type Overlap = Option<oneshot::Sender<()>>;

/// Starts the pending suites in order, until none is left or one of them stops the run.
pub(super) async fn run_all(run: &Run<'_>, steps: &StepRunner<'_>) -> Result<()> {
    let mut running = RunningSuites::default();
    for suite in run.pending() {
        // Steps may change the environment of whatever is running.
        if suite.spec.env.has_steps() {
            running.finish().await;
        }
        let overlaps =
            running.until(run.context.bounded(gpu_claims::may_overlap(run, suite))).await;
        if !matches!(overlaps, Ok(true)) {
            running.finish().await;
        }
        if running.failure.is_some() || reason_to_stop(run).is_some() {
            break;
        }
        match overlaps {
            Ok(true) => {
                let (overlap, has_started) = oneshot::channel();
                running.add(run_suite(run, suite, steps, Some(overlap)));
                let _ = running.until(has_started).await;
            }
            Ok(false) => running.note(Box::pin(run_suite(run, suite, steps, None)).await),
            Err(failure) => running.note(Err(failure)),
        }
    }
    running.finish().await;
    running.failure.map_or(Ok(()), Err)?;
    if let Some((status, reason)) = run.pending().next().and_then(|_| reason_to_stop(run)) {
        if status == Status::Failed {
            run.record.fail_quietly(Fault::Project, Some(&reason));
        }
        run.measurements.stop(|index| run.record.is_pending(index));
        run.record.end_pending(status, &format!("not run: {reason}"));
    }
    Ok(())
}

/// Why no further suite is to start, with the status that those get.
fn reason_to_stop(Run { settings, context, record, .. }: &Run<'_>) -> Option<(Status, String)> {
    // Failed tests stop the run only with `fail-fast`. Any other fault would hit later suites too.
    let stops_run = |fault| settings.fail_fast || fault != Fault::Project;
    if let Some(reason) = context.cancel.reason() {
        Some((Status::Cancelled, reason))
    } else if context.deadline.has_passed() {
        Some((Status::Failed, DEADLINE_PASSED.into()))
    } else if record.first_fault().is_some_and(stops_run) {
        Some((Status::Skipped, "an earlier suite failed".into()))
    } else {
        None
    }
}

async fn run_suite(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    steps: &StepRunner<'_>,
    overlap: Overlap,
) -> Result<()> {
    let own = StepResources::new()?;
    let mut fixed_gpus = gpu_claims::fix(run, suite, &own.temp).await?;
    let outcome = async {
        if reason_to_stop(run).is_some() || !run.record.is_pending(suite.index) {
            return Ok(());
        }
        run.context.bounded(requirements::check_before_steps(run, suite, &own.temp)).await?;
        if !run.record.is_pending(suite.index) {
            return Ok(());
        }
        steps.run_steps(&suite.spec.env, &own).await?;
        // The steps may have installed the torch that finds the GPUs.
        if fixed_gpus.is_none() {
            fixed_gpus = gpu_claims::fix(run, suite, &own.temp).await?;
        }
        if !run.record.is_pending(suite.index) {
            return Ok(());
        }
        let checking = requirements::check_before_tests(run, suite, &own.temp);
        if let Some(check) = run.context.bounded(checking).await? {
            Box::pin(run_tests(run, suite, &check, &own.temp, overlap)).await?;
        }
        Ok(())
    };
    let outcome = Box::pin(outcome).await;
    own.stop_servers().await;
    outcome
}

async fn run_tests(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    temp: &TempResources,
    overlap: Overlap,
) -> Result<()> {
    let Run { settings, context, record, .. } = run;
    let SuiteSettings { runner: mut options, requirement, max_gpus, coverage, mut warnings } =
        suite.spec.resolve(&check.env)?;
    if !suite.apply(&run.changed_files, &mut options) {
        record.end_with_nothing_to_run(suite);
        return Ok(());
    }
    run.gpus.give(&check.gpus, &requirement.hardware, &mut options);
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
    run.measurements.begin(suite.index, suite.spec, coverage.as_ref());
    if let Some(coverage) = &coverage {
        options.coverage = Some(coverage::for_runner(coverage, record.out())?);
    }

    let _lap = context.console.time(&format!("Suite {}", suite.spec.labelled_title));
    let start = Instant::now();
    record.add(suite, Record::Began((start - context.console.start()).as_secs_f64()));
    record.add(suite, Record::Invocation(suite.spec.invocation(&options.work, &check.env)));
    let journal = |entry| record.add(suite, entry);
    for warning in warnings {
        context.console.warning(&warning);
        journal(Record::Warning(warning));
    }
    let display = SuiteDisplay::begin(&context.console, &suite.spec.labelled_title, overlaps);
    let tests = execute::run_tests(
        suite.spec,
        &options,
        display,
        suite.history,
        record.out(),
        journal,
        context,
    );
    match beside_version_probe(Box::pin(tests), check, journal).await {
        Ok(summary) => {
            run.gpus.withdraw(&summary.withdrawn, &check.gpus);
            record.end_with_summary(suite, &summary, start.elapsed()).await;
            run.measurements.end(suite.index, suite.spec, coverage, &summary);
            let keeping = run.measurements.keep_pytest_cov(
                suite.index,
                suite.spec,
                &summary,
                &check.env.variables,
                record.out(),
                &context.console,
            );
            if let Err(failure) = keeping.await {
                record.fail(&failure);
            }
        }
        Err(failure) => {
            record.fail(&failure);
            record.end(suite.index, Status::Error, Some(&failure.reason), start.elapsed());
        }
    }
    Ok(())
}

/// pytest-cov erases and combines all data files of one name, and so would take those of other suites.
fn keep_coverage_data_apart(temp: &TempResources, options: &mut Options) {
    const NAME: &str = "COVERAGE_FILE";
    if !matches!(options.work, Work::Shell(_)) {
        options.unlisted_env.push((NAME.into(), temp.folder().join(".coverage").into()));
        options.env.retain(|(name, _)| name != NAME);
    }
}

/// Awaits `tests`. If no requirement has made the suite's Python report its versions, that is asked
/// meanwhile, so that it costs the tests no time.
async fn beside_version_probe<T>(
    tests: impl Future<Output = T>,
    check: &RequirementCheck<'_>,
    journal: impl Fn(Record),
) -> T {
    let mut tests = pin!(tests);
    let mut probe = pin!(async {
        if check.packages.versions.is_empty()
            && let Ok(python) = SuitePython::new(check.spec, &check.env)
            && let Some(findings) = python.versions().await
        {
            journal(requirements::versions_record(&findings));
        }
    });
    tokio::select! {
        biased;
        outcome = &mut tests => {
            let _ = tokio::time::timeout(VERSION_PROBE_GRACE, probe).await;
            outcome
        }
        () = &mut probe => tests.await,
    }
}
