//! Decides which suite runs next, and takes it through its steps, its requirements and its tests.

use gpu_test_report::Status;
use tokio::sync::oneshot;

use super::running::RunningSuites;
use super::{Run, SuiteRef, gpu_claims, requirements, suite_run};
use crate::base::error::{Fault, Result};
use crate::context::DEADLINE_PASSED;
use crate::settings::SuiteKind;
use crate::stages::setup::{StepResources, StepRunner};
use crate::store::NOT_RUN;

/// Set for a suite that runs beside others. Dropping it lets the next one start.
pub(super) type Overlap = Option<oneshot::Sender<()>>;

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
        run.record.end_pending(status, &format!("{NOT_RUN}{reason}"));
    }
    Ok(())
}

/// Why no further suite is to start, with the status that those get.
pub(super) fn reason_to_stop(
    Run { settings, context, record, .. }: &Run<'_>,
) -> Option<(Status, String)> {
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
        if suite.spec.env.has_steps() {
            run.forget_tree();
        }
        // The steps may have installed the torch that finds the GPUs.
        if fixed_gpus.is_none() {
            fixed_gpus = gpu_claims::fix(run, suite, &own.temp).await?;
        }
        if !run.record.is_pending(suite.index) {
            return Ok(());
        }
        let checking = requirements::check_before_tests(run, suite, &own.temp);
        if let Some(check) = run.context.bounded(checking).await? {
            Box::pin(suite_run::run_tests(run, suite, &check, &own.temp, overlap)).await?;
            // A command or a script may install packages, as a step does.
            if suite.spec.kind != SuiteKind::Pytest {
                run.builder.forget_installed();
            }
        }
        Ok(())
    };
    let outcome = Box::pin(outcome).await;
    own.stop_servers().await;
    // Such a suite writes files for later ones.
    if !suite.spec.may_resume {
        run.forget_tree();
    }
    outcome
}
