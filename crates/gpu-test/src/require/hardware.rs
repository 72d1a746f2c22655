//! Whether the GPUs work and are enough, waiting for those that another job is using.

use std::time::{Duration, Instant};

use gpu_test_probe::{FaultKind, Gpu, Machine, Obstacle, Shortfall};
use gpu_test_report::elapsed;

use super::{Case, Moment, Problem};
use crate::console::Console;
use crate::environment::Builder;
use crate::failure::{Failure, Fault};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Notes what each case lacks. It fails only for a sick machine, which `unmet: skip` does
/// not excuse. Cards that this run has withdrawn are no reason to, while enough others are left.
pub(crate) async fn examine(
    cases: &mut [Case<'_>],
    is_withdrawn: impl Fn(&Gpu) -> bool,
    builder: &mut Builder<'_>,
    console: &mut Console,
) -> Result<(), Failure> {
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let mut awaited = None;
        let mut is_lost = false;
        for case in &mut *cases {
            let (mut machine, shortfalls) = (case.gpus.machine.clone(), case.shortfalls());
            if shortfalls.iter().all(|it| it.obstacle != Obstacle::Sick) {
                machine.gpus.retain(|gpu| !is_withdrawn(gpu));
            }
            health(&machine, case.gpus_required() > 0)?;
            case.unmet = shortfalls.iter().map(|it| case.problem(it)).collect();
            let left = case.required.wait.saturating_sub(start.elapsed());
            match shortfalls.first() {
                Some(first) if first.obstacle == Obstacle::Busy && !left.is_zero() => {
                    awaited.get_or_insert((left, described(first)));
                }
                _ => is_lost |= case.fails(),
            }
        }
        let Some((left, what)) = awaited.filter(|_| !is_lost) else { return Ok(()) };
        if pause == FIRST_PAUSE {
            let (left, what) = (elapsed(left.as_secs_f64()), what.replace('\n', "\n  "));
            console.notice(&format!("Waiting up to {left}: {what}"));
        }
        tokio::time::sleep(pause.min(left)).await;
        pause = LONGEST_PAUSE.min(pause * 2);
        builder.forget_gpus();
        for case in &mut *cases {
            case.gpus = builder.gpus(case.scope, &case.built).await?;
        }
    }
}

/// Fails if the driver or any visible GPU is sick.
pub(crate) fn health(machine: &Machine, needs_gpus: bool) -> Result<(), Failure> {
    // CUDA images have the stub on machines that never had a GPU.
    let matters =
        |fault: &&gpu_test_probe::Fault| needs_gpus || fault.kind != FaultKind::StubLibrary;
    let driver = machine.fault.iter().filter(matters).map(|it| ("the GPU driver".to_owned(), it));
    let gpus = machine.gpus.iter().filter_map(|gpu| Some((gpu.to_string(), gpu.health.fault()?)));
    let sick: Vec<_> = driver.chain(gpus).collect();
    let Some((_, first)) = sick.first() else { return Ok(()) };
    let lines: Vec<_> = sick.iter().map(|(what, why)| format!("{what} is sick: {why}")).collect();
    Err(Failure::new(Fault::Infrastructure, lines.join("\n")).hinting(first.hint()))
}

impl Case<'_> {
    /// Whether the verdict depends on what other jobs are doing, and so does not keep.
    pub(crate) fn is_perishable(&self) -> bool {
        let Self { required, gpus, .. } = self;
        let is_short = !required.hardware.shortfalls(&gpus.machine).is_empty();
        required.hardware.free_memory.is_some() || is_short
    }

    /// Whether the GPUs can be judged only once set-up has provided a torch.
    pub(crate) fn is_postponed(&self) -> bool {
        self.gpus.awaits_torch && self.moment == Moment::BeforeSteps
    }

    pub(crate) fn gpus_required(&self) -> usize {
        self.required.hardware.count()
    }

    /// The machine with only the GPUs that meet the requirement: all of them, if there is none.
    /// Withdrawn ones stay, so that a test which needs them is not skipped as on a smaller machine.
    pub(crate) fn usable(&self) -> Machine {
        let (mut machine, hardware) = (self.gpus.machine.clone(), &self.required.hardware);
        machine.gpus.retain(|gpu| {
            hardware.count() == 0 || hardware.admits(gpu) || gpu.health.fault().is_some()
        });
        machine
    }

    fn shortfalls(&self) -> Vec<Shortfall> {
        if self.is_postponed() {
            return Vec::new();
        }
        self.required.hardware.shortfalls(&self.gpus.machine)
    }

    fn problem(&self, shortfall: &Shortfall) -> Problem {
        let hint = match shortfall.obstacle {
            Obstacle::Busy if self.required.wait.is_zero() => {
                "free that GPU, or set `require.wait: 10m` to wait for it"
            }
            Obstacle::Busy => "it was not freed within `require.wait`",
            _ => {
                "`gpu-test probe` shows the GPUs; `require.unmet: skip` skips a suite that lacks them"
            }
        };
        Problem { text: described(shortfall), hint: Some(hint), is_excusable: true }
    }
}

fn described(shortfall: &Shortfall) -> String {
    let lines: Vec<_> =
        [&shortfall.summary].into_iter().chain(&shortfall.details).cloned().collect();
    lines.join("\n")
}
