//! Checks that the GPUs work and are enough, waiting for those that another job is using.

use std::time::{Duration, Instant};

use gpu_test_probe::{FaultKind, Gpu, Health, Machine, Obstacle, Shortfall};
use gpu_test_report::elapsed;

use super::{CheckPhase, Problem, RequirementCheck};
use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::environment::{EnvBuilder, card_name};
use crate::host;
use crate::store::{CardLocks, OTHERS_TURN};

pub(crate) const NOT_FREED: &str = "it was not freed within `require.wait`";
const ON_A_LAPTOP: &str = "`gpu-test probe` shows the GPUs. With none, `gpu-test run --only-failed DIR` \
    still tries what failed in a CI job, and `require: {gpus: '${GPUS:-1}'}` lets you run with GPUS=0";
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// Notes in each check what hardware it lacks.
///
/// The error is for a sick GPU or driver, which `unmet: skip` does not cover. A GPU that
/// `is_withdrawn` fell sick earlier in this run, and is no error while enough others are left.
pub(crate) async fn check_hardware(
    checks: &mut [RequirementCheck<'_>],
    phase: CheckPhase<'_>,
    is_withdrawn: impl Fn(&Gpu) -> bool,
    builder: &EnvBuilder<'_>,
    console: &Console,
) -> Result<()> {
    let start = Instant::now();
    if let CheckPhase::BeforeTests(locks) = phase {
        for check in &mut *checks {
            if !take_turn(check, locks, console).await? {
                return Ok(());
            }
        }
        if checks.iter().any(depends_on_other_jobs) {
            probe_again(checks, builder).await?;
        }
    }
    let mut pause = FIRST_PAUSE;
    loop {
        let mut awaited = None;
        let mut fails_anyway = false;
        for check in &mut *checks {
            let mut shortfalls = check.required.hardware.shortfalls(&check.gpus.machine);
            let is_too_early = matches!(phase, CheckPhase::BeforeSteps) && check.gpus.awaits_torch;
            if is_too_early {
                shortfalls.clear();
            }
            let mut machine = check.gpus.machine.clone();
            if shortfalls.iter().all(|shortfall| shortfall.obstacle != Obstacle::Sick) {
                machine.gpus.retain(|gpu| !is_withdrawn(gpu));
            }
            check_health(&machine, check.required.hardware.count() > 0)?;
            let wait = check.required.wait;
            check.unmet =
                shortfalls.iter().map(|shortfall| problem(shortfall, wait, &machine)).collect();
            if check.required.needs_gpu_to_lease && machine.gpus.is_empty() && !is_too_early {
                check.unmet.push(nothing_to_lease(&machine));
            }
            let time_left = wait.saturating_sub(start.elapsed());
            match shortfalls.first() {
                Some(first) if first.obstacle == Obstacle::Busy && !time_left.is_zero() => {
                    awaited.get_or_insert((time_left, describe(first)));
                }
                _ => fails_anyway |= check.fails(),
            }
        }
        let Some((time_left, what)) = awaited.filter(|_| !fails_anyway) else { return Ok(()) };
        if pause == FIRST_PAUSE {
            let limit = elapsed(time_left.as_secs_f64());
            console.notice(&format!("Waiting up to {limit}: {}", what.replace('\n', "\n  ")));
        }
        tokio::time::sleep(pause.min(time_left)).await;
        pause = MAX_PAUSE.min(pause * 2);
        probe_again(checks, builder).await?;
    }
}

/// For a suite that waits for GPUs, locks all that it sees, since with fewer it might skip tests.
/// Returns `false` if its turn has not come in time.
async fn take_turn(
    check: &mut RequirementCheck<'_>,
    locks: &CardLocks,
    console: &Console,
) -> Result<bool> {
    let cards: Vec<_> = check.gpus.machine.gpus.iter().map(card_name).collect();
    if check.required.wait.is_zero() || cards.is_empty() {
        return Ok(true);
    }
    check.locks = locks
        .wait_for(&cards, cards.len(), check.required.wait, console)
        .await?
        .unwrap_or_default();
    if check.locks.is_empty() {
        check.unmet =
            vec![Problem { text: OTHERS_TURN.into(), hint: Some(NOT_FREED), allows_skip: true }];
    }
    Ok(!check.locks.is_empty())
}

fn depends_on_other_jobs(RequirementCheck { required, gpus, .. }: &RequirementCheck<'_>) -> bool {
    required.hardware.free_memory.is_some()
        || gpus.machine.gpus.iter().any(|gpu| matches!(gpu.health, Health::Busy { .. }))
        || !required.hardware.shortfalls(&gpus.machine).is_empty()
}

async fn probe_again(checks: &mut [RequirementCheck<'_>], builder: &EnvBuilder<'_>) -> Result<()> {
    for check in &*checks {
        builder.forget_gpus(&check.gpus);
    }
    for check in checks {
        check.gpus = builder.gpus(check.spec, &check.env).await?;
    }
    Ok(())
}

/// Fails if the driver or any visible GPU is sick.
pub(crate) fn check_health(machine: &Machine, needs_gpus: bool) -> Result<()> {
    // CUDA's images have the driver's stub even on machines that never had a GPU.
    let driver =
        machine.fault.iter().filter(|fault| needs_gpus || fault.kind != FaultKind::StubLibrary);
    let driver = driver.map(|fault| ("the GPU driver".to_owned(), fault));
    let gpus = machine.gpus.iter().filter_map(|gpu| Some((gpu.to_string(), gpu.health.fault()?)));
    let sick: Vec<_> = driver.chain(gpus).collect();
    let Some((_, first)) = sick.first() else { return Ok(()) };
    let lines: Vec<_> = sick.iter().map(|(what, why)| format!("{what} is sick: {why}")).collect();
    Err(Failure::new(Fault::Infrastructure, lines.join("\n")).with_hint(first.hint()))
}

fn problem(shortfall: &Shortfall, wait: Duration, machine: &Machine) -> Problem {
    let hint = match shortfall.obstacle {
        Obstacle::Busy if wait.is_zero() => {
            "free that GPU, or set `require.wait: 10m` to wait for it"
        }
        Obstacle::Busy => NOT_FREED,
        _ if machine.gpus.is_empty() && host::job().is_none() => ON_A_LAPTOP,
        _ => "`gpu-test probe` shows the GPUs; `require.unmet: skip` skips a suite that lacks them",
    };
    Problem { text: describe(shortfall), hint: Some(hint), allows_skip: true }
}

/// `unmet: skip` does not cover this, since it may have been set for the sake of something else.
fn nothing_to_lease(machine: &Machine) -> Problem {
    let summary = "sets `gpus-per-worker`, but no GPU is visible".to_owned();
    Problem {
        text: [&[summary], &machine.notes[..]].concat().join("\n"),
        hint: Some(
            "`gpu-test probe` shows the GPUs; `require: {gpus: 0}` runs the suite without one",
        ),
        allows_skip: false,
    }
}

fn describe(shortfall: &Shortfall) -> String {
    [std::slice::from_ref(&shortfall.summary), &shortfall.details].concat().join("\n")
}
