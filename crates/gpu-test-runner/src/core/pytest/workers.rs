//! The running workers, and their clocks.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_process::Exit;
use gpu_test_report::Test;

use super::dispatch::Claim;
use super::leases::{NarrowView, Request};
use super::pools::{PendingTest, PoolId};
use crate::core::activity::{Activity, Alarm, Phase};
use crate::gpu::Lease;
use crate::protocol::{
    Command, Control, Ending, ExitReport, Progress, WorkerCommand, WorkerId, WorkerUpdate,
};

/// How long a worker gets to exit once its work no longer counts.
const DISMISSAL_LIMIT: Duration = Duration::from_secs(10);

/// The same, for the teardown of a shared fixture, which does count. After a CUDA error it may hang, so there
/// is a limit even if the suite has none.
const LATE_TEARDOWN_LIMIT: Duration = Duration::from_mins(2);

#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Worker {
    pub(super) id: WorkerId,
    pub(super) pool: PoolId,
    pub(super) slot: usize,
    pub(super) lease: Lease,
    /// Whether the worker only says which tests there are. `leases.rs` explains this and the next.
    pub(super) is_collector: bool,
    pub(super) is_narrowed: bool,
    /// What a narrowed worker has collected, until that has been compared with the collector's.
    pub(super) narrow_view: Option<NarrowView>,
    /// What the worker waits for, while the collector has yet to report.
    pub(super) request: Option<Request>,
    pub(super) activity: Activity,
    pub(super) claim: Claim,
    /// The test that is running.
    pub(super) test: Option<PendingTest>,
    /// A failed test whose result waits for a check of the GPUs, which may be to blame.
    pub(super) in_doubt: Option<(PendingTest, Test)>,
    /// A teardown that failed after the GPU context was lost, and that waits for the same check.
    pub(super) late_teardown: Option<Test>,
    /// How the worker ended, while its GPUs are being checked.
    pub(super) exit_report: Option<ExitReport>,
    /// The files and folders that the worker failed to collect.
    pub(super) uncollected: Vec<PathBuf>,
    /// How many tests the worker said that it collected, once it has collected or listed.
    pub(super) tests_reported: Option<usize>,
    /// Whether the worker has an instruction that it has not begun on.
    pub(super) has_instruction: bool,
    pub(super) has_selection: bool,
    pub(super) has_started_a_test: bool,
    /// How many more times pytest-rerunfailures would run the running test.
    pub(super) reruns_left: u32,
    /// Whether a failure with no excuse explains an exit status of 1. pytest does not count the others.
    pub(super) saw_failure: bool,
    pub(super) lost_gpu_context: bool,
    /// Whether the worker is being ended for a time limit. What it was doing then is to blame, whatever
    /// it goes on to say.
    pub(super) has_timed_out: bool,
    /// Whether the worker is leaving, and neither its messages nor its exit count any more.
    pub(super) is_dismissed: bool,
}

impl Worker {
    pub(super) fn dismiss(&mut self, now: Duration) {
        self.is_dismissed = true;
        self.activity.restart_clock(now, Some(DISMISSAL_LIMIT));
    }

    /// Notes that a shared teardown begins or ends after the GPU context was lost.
    pub(super) fn on_late_teardown(
        &mut self,
        cause: Option<String>,
        timeout: Option<Duration>,
        now: Duration,
    ) {
        let limit = if cause.is_some() {
            timeout.unwrap_or(LATE_TEARDOWN_LIMIT).max(DISMISSAL_LIMIT)
        } else {
            DISMISSAL_LIMIT
        };
        self.activity.restart_clock(now, Some(limit));
        self.activity.shared_teardown = cause;
    }

    /// Returns the command that ends the worker, unless it is being ended already.
    pub(super) fn kill(&mut self, ending: Ending) -> Option<WorkerCommand> {
        let command = Command::End { worker: self.id, ending };
        if self.activity.mark_killed() { Some(command) } else { None }
    }

    /// Whether `update` can be the worker's next. If not, a message was lost or repeated.
    pub(super) fn expects(&self, update: &WorkerUpdate) -> bool {
        match update {
            WorkerUpdate::Control(Control::Ready | Control::Selecting)
                if self.request.is_some() =>
            {
                false
            }
            WorkerUpdate::Progress(Progress::Started { id, .. }) => {
                self.test.is_none() && self.claim.next_id() == Some(id)
            }
            WorkerUpdate::Progress(Progress::Finished { .. }) => self.test.is_some(),
            WorkerUpdate::Control(Control::Ready) => {
                self.tests_reported.is_some() && self.test.is_none() && !self.has_instruction
            }
            WorkerUpdate::Control(Control::Selecting) => {
                self.tests_reported.is_some() && self.claim.is_waiting() && !self.has_selection
            }
            WorkerUpdate::Control(Control::Controlling) => {
                self.id == 0 && self.tests_reported.is_none()
            }
            _ => true,
        }
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.is_dismissed || self.activity.is_killed() || self.activity.phase == Phase::Exiting
    }

    /// The exit code that pytest returned, if the process went on to exit with that code.
    pub(super) fn confirmed_exit_code(&self, report: &ExitReport) -> Option<i32> {
        self.activity.exit_code.filter(|&code| report.ending == Ending::Exited(Exit::Code(code)))
    }

    /// Returns the command to end the worker, or to say that it is slow, if either is due.
    pub(super) fn check_clock(&mut self, now: Duration) -> Option<WorkerCommand> {
        let notice = match self.activity.read_clock(now)? {
            Alarm::Expired { limit } => {
                self.has_timed_out = true;
                return self.kill(Ending::TimedOut { after: limit });
            }
            Alarm::Slow(notice) => notice,
        };
        let what = match (&self.test, &self.activity.phase) {
            (Some(test), _) => test.id.clone(),
            (None, Phase::Collecting(Some(location))) => format!("collecting {}", location.id),
            (None, Phase::Starting | Phase::Collecting(None)) => "starting pytest".into(),
            (None, Phase::Testing) => "waiting for pytest, outside a test".into(),
            (None, Phase::Exiting) => "waiting for pytest to exit".into(),
        };
        Some(Command::AnnounceSlow { worker: self.id, what, notice })
    }
}

pub(super) type Workers = BTreeMap<WorkerId, Worker>;

/// The workers of one pool.
pub(super) fn members(workers: &Workers, pool: PoolId) -> impl Iterator<Item = &Worker> {
    workers.values().filter(move |worker| worker.pool == pool)
}
