//! Stops test processes at a timeout or a cancellation: takes their stacks and their output, and then
//! gives them time to run their `finally` blocks. Killing what is left is up to the caller.

use std::time::Duration;

use gpu_test_process::Process;
use gpu_test_process::stopping::{stop_before_callers, wait_for};
use tokio::time::Instant;

use super::output::{ends_of, read_captured};
use super::stacks;
use crate::os::processes::{abort, interrupt_sessions};
use crate::protocol::{CaptureFiles, Ending};

/// How long aborted Pythons get to print their own stacks, in all.
const STACKS_ON_ABORT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    stacks: Duration,
    grace: Duration,
}

impl Limits {
    pub(super) const TIMEOUT: Self =
        Self { stacks: Duration::from_secs(10), grace: Duration::from_millis(1500) };
    /// A cancelled run has 7 s. After these, killing may take 2 s, or the clean-up processes 2.5 s.
    const CANCEL: Self =
        Self { stacks: Duration::from_millis(1500), grace: Duration::from_secs(2) };

    /// Returns `None` for a process that has ended by itself.
    pub(super) fn of(ending: &Ending) -> Option<Self> {
        match ending {
            Ending::TimedOut { .. } => Some(Self::TIMEOUT),
            Ending::Interrupted => Some(Self::CANCEL),
            _ => None,
        }
    }
}

/// Processes that get one report.
pub(super) struct Target {
    /// Parents come before their children.
    pub(super) processes: Vec<Process>,
    /// Those of them that run pytest or unittest.
    pub(super) sessions: Vec<Process>,
    pub(super) capture: CaptureFiles,
}

/// What a target was doing.
#[derive(Default)]
pub(super) struct Evidence {
    pub(super) stacks: String,
    pub(super) captured: String,
}

/// Returns the evidence of each target. All of it is taken first: the end of one rank wakes the ranks
/// that wait, and an interrupted pytest empties its capture files.
pub(super) async fn interrupt(targets: &[Target], limits: Limits) -> Vec<Evidence> {
    let mut readings = Vec::new();
    for target in targets {
        let stacks = stacks::read(&target.processes, limits.stacks).await;
        readings.push((stacks, read_captured(&target.capture)));
    }
    let processes: Vec<_> = targets.iter().flat_map(|target| &target.processes).copied().collect();
    let sessions: Vec<_> = targets.iter().flat_map(|target| &target.sessions).copied().collect();
    ask_to_stop(&processes, &sessions, Instant::now() + limits.grace).await;

    // A Python that is interrupted says where it was, and so does one that is aborted. One at a time,
    // or their stacks would be mixed.
    let give_up = Instant::now() + STACKS_ON_ABORT;
    for &process in readings.iter().flat_map(|(stacks, _)| &stacks.unread) {
        abort(process);
        wait_for(&[process], give_up).await;
    }
    let complete = |(target, (stacks, captured)): (&Target, (stacks::Stacks, String))| {
        let mut evidence = Evidence { stacks: stacks.text, captured };
        if !stacks.unread.is_empty() {
            evidence.stacks.extend(ends_of(&target.capture.stack));
            let later = read_captured(&target.capture);
            if later.len() > evidence.captured.len() {
                evidence.captured = later;
            }
        }
        evidence
    };
    targets.iter().zip(readings).map(complete).collect()
}

/// The sessions come first, with any other Python. What they have started outside their own process
/// groups is left to them until they have ended.
async fn ask_to_stop(processes: &[Process], sessions: &[Process], deadline: Instant) {
    let mut inside = sessions.to_vec();
    inside.extend(sessions.iter().flat_map(Process::descendants).filter(|it| !it.is_clean_up()));
    let outside = processes.iter().copied().filter(|process| !inside.contains(process));
    let is_caller = |process: &Process| {
        process.descendants().iter().any(|it| sessions.contains(it)) || process.is_around_python()
    };
    let (callers, others): (Vec<_>, Vec<_>) = outside.partition(is_caller);
    let awaited: Vec<_> =
        others.iter().filter(|it| it.is_python()).chain(sessions).copied().collect();

    let mut interrupted = Vec::new();
    let signal = || {
        others.iter().for_each(Process::ask_to_stop);
        interrupted = interrupt_sessions(sessions, &inside);
    };
    stop_before_callers(signal, &awaited, &callers, deadline).await;
    inside.iter().filter(|process| !interrupted.contains(process)).for_each(Process::ask_to_stop);
    wait_for(&[inside, callers, others].concat(), deadline).await;
}
