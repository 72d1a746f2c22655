//! The reasons for which a suite stops early.

use gpu_test_process::Signal;
use gpu_test_report::{Cause, Outcome, Status, Test};

use crate::Summary;
use crate::protocol::WorkerId;

pub(super) const DEFAULT_RESTARTS: u32 = 100;
const RESTARTS_HINT: &str = "`max-restarts` in gpu-test.yml sets this limit";
const SHORTAGE_HINT: &str = "use fewer workers, or raise the limit, as with `ulimit`";

/// Why no more tests are started.
pub(super) enum Stop {
    /// The caller cancelled the run.
    Cancelled { reason: String },
    /// A script has sent its pytest a signal that ends it.
    Signalled { signal: Signal },
    /// The suite's deadline passed.
    Deadline,
    /// The machine has run out of open files or processes.
    Shortage { reason: String },
    /// As many tests have failed as `fail_fast` or pytest's `--maxfail` allows.
    Failures { count: usize },
    /// Workers have died too often.
    Restarts { limit: u32 },
    /// The options, the interpreter or the machine are wrong.
    Misuse { problem: String, hint: Option<String> },
    /// A test or a plugin ended a worker's session. `exit_code` is set once that worker has exited.
    Halted { reason: String, worker: WorkerId, by_pytest_exit: bool, exit_code: Option<i32> },
}

impl Stop {
    pub(super) fn summary(&self, all_passed: bool) -> Summary {
        let (status, hint) = match self {
            Self::Cancelled { .. } => (Status::Cancelled, None),
            Self::Shortage { .. } => (Status::Error, Some(SHORTAGE_HINT)),
            Self::Misuse { hint, .. } => (Status::Error, hint.as_deref()),
            Self::Halted { by_pytest_exit: true, exit_code: Some(2), .. } => (Status::Error, None),
            Self::Halted { exit_code: Some(0), .. } if all_passed => (Status::Passed, None),
            Self::Halted { .. }
            | Self::Signalled { .. }
            | Self::Deadline
            | Self::Failures { .. } => (Status::Failed, None),
            Self::Restarts { .. } => (Status::Failed, Some(RESTARTS_HINT)),
        };
        let summary = Summary::new(status, Some(self.reason()), hint.map(String::from));
        let out_of_resources = matches!(self, Self::Shortage { .. });
        Summary { out_of_resources, was_interrupted: self.interrupts(), ..summary }
    }

    /// Whether the running tests are ended too.
    pub(super) fn interrupts(&self) -> bool {
        matches!(self, Self::Cancelled { .. } | Self::Deadline | Self::Shortage { .. })
    }

    fn reason(&self) -> String {
        match self {
            Self::Cancelled { reason }
            | Self::Shortage { reason }
            | Self::Halted { reason, .. } => reason.clone(),
            Self::Misuse { problem, .. } => problem.clone(),
            Self::Signalled { signal } => format!("pytest was sent {signal}"),
            Self::Deadline => "the deadline passed".into(),
            Self::Failures { count: 1 } => "stopped after the first failure".into(),
            Self::Failures { count } => format!("stopped after {count} failures"),
            Self::Restarts { limit } => format!("gave up after {limit} restarts"),
        }
    }
}

/// Gives an unfinished result its cause and its message. The reason for a stop outranks the
/// result's own message, which outranks `fallback`.
pub(super) fn explain_unfinished(result: &mut Test, stop: Option<&Stop>, fallback: &str) {
    if result.outcome != Outcome::Unfinished {
        return;
    }
    result.last.cause = match stop {
        Some(Stop::Cancelled { .. }) => Some(Cause::Cancelled),
        Some(Stop::Deadline) => Some(Cause::Timeout),
        _ => None,
    };
    let reason = stop.map(Stop::reason).or(result.last.message.take());
    result.last.message = Some(reason.unwrap_or_else(|| fallback.into()));
}
