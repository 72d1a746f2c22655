//! Which GPUs a suite gets, and whether it may run beside other suites.
//!
//! A suite with `max-gpus` keeps so many cards from its steps to its end. A pytest suite whose workers
//! and leases are bounded sees all cards, and takes each only while a worker needs it.

use gpu_test_probe::Gpu;
use gpu_test_runner::{Options, Reservation, Work};

use super::{Run, SuiteRef};
use crate::base::error::{Failure, Result};
use crate::environment::{Gpus, TempResources, card_name};
use crate::settings::{Requirement, SuiteSettings};
use crate::stages::require::{NOT_FREED, RequirementCheck};
use crate::store::{CardLock, OTHERS_TURN};

/// The cards of a suite with `max-gpus`. Dropping this frees them.
pub(super) struct FixedGpus {
    _reservation: Reservation,
    _locks: Vec<(String, CardLock)>,
}

/// A command's pytest-cov would take in the data of those beside it. Other suites keep theirs apart while
/// they overlap, where no later one could add to it.
fn shares_coverage_data(suite: SuiteRef<'_>, run: &Run<'_>) -> bool {
    let has = |options: &Options, text: &str| match &options.work {
        Work::Shell(command) => command.contains(text) && !command.contains("COVERAGE_FILE"),
        _ => options.pytest_args.iter().any(|word| word == text),
    };
    let mut all = run.settings.suites.iter().map(|it| &it.before_setup.runner);
    let own = &suite.spec.before_setup.runner;
    if let Work::Shell(_) = own.work {
        return has(own, "--cov") || has(own, "coverage run");
    }
    suite.spec.env.is_in_file("COVERAGE_FILE")
        || all.any(|other| has(other, "--cov-append") || has(other, "coverage combine"))
}

/// Whether the suite needs only some of the GPUs, and the file lets such suites overlap.
pub(super) async fn may_overlap(run: &Run<'_>, suite: SuiteRef<'_>) -> Result<bool> {
    let SuiteSettings { runner, requirement, max_gpus, .. } = &suite.spec.before_setup;
    // Free memory cannot be required of cards that other suites may take at any time.
    let leases_some = leased_gpus(runner).is_some() && requirement.hardware.free_memory.is_none();
    if !run.settings.concurrent_suites || !(max_gpus.is_some() || leases_some) {
        return Ok(false);
    }
    if shares_coverage_data(suite, run) {
        let title = &suite.spec.title;
        run.context
            .console
            .notice(&format!("Suite {title} runs alone, to keep coverage data whole"));
        return Ok(false);
    }
    let gpus = find(run, suite, &TempResources::new()?).await?.0.machine.gpus;
    // A collector looks at all GPUs, which exclusive mode does not allow beside other suites.
    let is_exclusive = max_gpus.is_none() && gpus.iter().any(|gpu| gpu.exclusive);
    Ok(!gpus.is_empty() && !is_exclusive)
}

/// If the suite has `max-gpus` and finds any, waits for so many and hides the others from it.
pub(super) async fn fix(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    temp: &TempResources,
) -> Result<Option<FixedGpus>> {
    let Some(most) = suite.spec.before_setup.max_gpus else { return Ok(None) };
    let (gpus, required) = run.context.bounded(find(run, suite, temp)).await?;
    let mut usable = gpus.meeting(&required.hardware);
    // Busy cards may be this run's own. The check of the requirement sees them again, and may wait.
    let others = gpus.machine.gpus.iter().filter(|gpu| !usable.contains(gpu));
    let others: Vec<_> = others.take(most.saturating_sub(usable.len())).cloned().collect();
    usable.extend(others);
    usable.retain(|gpu| !gpu.prohibited);
    if usable.is_empty() {
        return Ok(None);
    }
    let reservation = run.gpus.reserve(suite.index, &usable, most);
    reservation.wait_for(most).await;
    let by_id = |id: &String| usable.iter().find(|gpu| gpu.visible_as == *id);
    let mut chosen: Vec<&Gpu> = reservation.available().iter().filter_map(by_id).collect();
    let mut locks = Vec::new();
    if !required.wait.is_zero() {
        let cards: Vec<_> = chosen.iter().map(|gpu| card_name(gpu)).collect();
        let waiting =
            run.locks.wait_for(&cards, most.min(cards.len()), required.wait, &run.context.console);
        match run.context.bounded(waiting).await? {
            Some(taken) => locks = taken,
            None if required.skips_if_unmet => run.record.skip(suite, OTHERS_TURN),
            None => {
                let reason = format!("suite `{}`: {OTHERS_TURN}", suite.spec.title);
                return Err(Failure::usage(reason).with_hint(NOT_FREED));
            }
        }
        chosen.retain(|gpu| locks.iter().any(|(card, _)| *card == card_name(gpu)));
    }
    // Sick cards make up the number, so that nothing is skipped as it would be on a smaller machine.
    chosen.extend(usable.iter().filter(|gpu| run.gpus.is_withdrawn(gpu)));
    chosen.truncate(most);
    chosen.sort_by_key(|gpu| gpu.index);
    let ids: Vec<_> = chosen.iter().map(|gpu| gpu.visible_as.clone()).collect();
    reservation.set_in_use(&ids);
    let mut machine = gpu_test_runner::Gpus::default();
    machine.variable = gpus.machine.visibility_variable;
    run.builder.limit_gpus(&suite.spec.env, machine.selecting(&ids));
    Ok(Some(FixedGpus { _reservation: reservation, _locks: locks }))
}

/// For a suite that overlaps by its leases, waits until its first worker could have one.
pub(super) async fn share(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    options: &mut Options,
) {
    let Some((first, all)) = leased_gpus(options) else { return };
    let mut gpus = check.gpus.machine.gpus.clone();
    gpus.retain(|gpu| options.gpus.ids.contains(&gpu.visible_as));
    let reservation = run.gpus.reserve(suite.index, &gpus, all);
    reservation.wait_for(first).await;
    options.gpus.reservation = Some(reservation);
}

/// How many GPUs one worker takes, and all of them together, if both are bounded.
fn leased_gpus(options: &Options) -> Option<(usize, usize)> {
    let (share, workers) =
        options.gpus.per_worker.zip(options.workers).filter(|_| options.is_plain_pytest())?;
    Some((share.gpus(), (workers.get() * share.gpus()).div_ceil(share.workers_per_gpu())))
}

/// The GPUs that the suite sees so far. Its steps may not have run, nor provided its variables.
async fn find(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    temp: &TempResources,
) -> Result<(Gpus, Requirement)> {
    let spec = &suite.spec.env;
    let env = match run.builder.build(spec, None, temp).await {
        Ok(env) => env,
        Err(_) => run.builder.without_activation(spec)?,
    };
    Ok((run.builder.gpus(spec, &env).await?, suite.spec.requirement(&env)?))
}
