//! Decides which suite runs next, and takes it through its steps, its requirements and its tests.

use std::pin::pin;
use std::time::{Duration, Instant};

use gpu_test_report::{Record, Status};

use super::{Run, SuiteRef, requirements};
use crate::base::error::{Fault, Result};
use crate::context::DEADLINE_PASSED;
use crate::environment::SuitePython;
use crate::settings::SuiteSettings;
use crate::stages::require::RequirementCheck;
use crate::stages::setup::{StepResources, StepRunner};
use crate::stages::{coverage, execute};

/// How long after the last test a suite waits for the versions of its packages.
const VERSION_PROBE_GRACE: Duration = Duration::from_secs(1);

/// Runs the pending suites one after another, until none is left or one of them stops the run.
pub(super) async fn run_all(run: &Run<'_>, steps: &StepRunner<'_>) -> Result<()> {
    let Run { context, record, .. } = run;
    // Failed tests stop the run only with `fail-fast`. Any other fault would hit later suites too.
    let stops_run = |fault| run.settings.fail_fast || fault != Fault::Project;
    let end_pending = |status, reason: &str| {
        run.measurements.stop(|index| record.is_pending(index));
        record.end_pending(status, reason);
    };
    for suite in run.pending() {
        if let Some(reason) = context.cancel.reason() {
            end_pending(Status::Cancelled, &format!("not run: {reason}"));
        } else if context.deadline.has_passed() {
            record.fail_quietly(Fault::Project, Some(DEADLINE_PASSED));
            end_pending(Status::Failed, &format!("not run: {DEADLINE_PASSED}"));
        } else if record.first_fault().is_some_and(stops_run) {
            end_pending(Status::Skipped, "not run: an earlier suite failed");
        } else {
            let own = StepResources::new()?;
            let outcome = Box::pin(run_suite(run, suite, steps, &own)).await;
            own.stop_servers().await;
            outcome?;
        }
    }
    Ok(())
}

async fn run_suite(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    steps: &StepRunner<'_>,
    own: &StepResources,
) -> Result<()> {
    run.context.bounded(requirements::check_before_steps(run, suite, &own.temp)).await?;
    if !run.record.is_pending(suite.index) {
        return Ok(());
    }
    steps.run_steps(&suite.spec.env, own).await?;
    let checking = requirements::check_before_tests(run, suite, &own.temp);
    if let Some(check) = run.context.bounded(checking).await? {
        Box::pin(run_tests(run, suite, &check)).await?;
    }
    Ok(())
}

async fn run_tests(run: &Run<'_>, suite: SuiteRef<'_>, check: &RequirementCheck<'_>) -> Result<()> {
    let Run { settings, context, record, .. } = run;
    let SuiteSettings { runner: mut options, requirement, coverage, warnings } =
        suite.spec.resolve(&check.env)?;
    if !suite.apply(&run.changed_files, &mut options) {
        record.end_with_nothing_to_run(suite);
        return Ok(());
    }
    options.deadline = context.deadline.cap(options.deadline);
    options.fail_fast = settings.fail_fast;
    run.sick_gpus.give_gpus(&check.gpus, &requirement.hardware, &mut options);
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
    let tests =
        execute::run_tests(suite.spec, &options, suite.history, record.out(), journal, context);
    match beside_version_probe(Box::pin(tests), check, journal).await {
        Ok(summary) => {
            run.sick_gpus.add(&summary.withdrawn, &check.gpus);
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
