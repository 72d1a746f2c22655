//! The things that the schedule keeps track of.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Cause, Status};

use super::WorkerId;
use super::cards::Lease;
use super::ledger::TestId;
use crate::clock::Clock;
use crate::death::{Death, Ending};
use crate::protocol::progress::Location;
use crate::protocol::worker::Resources;

pub(super) type PoolId = usize;

/// What a worker collects.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    All,
    /// The names of the test files, with none imported: all, or those of one folder.
    Listing(Option<Location>),
    File(Location),
    /// It only lets pytest-cov report.
    Nothing,
}

pub(super) struct Pool {
    pub(super) scope: Scope,
    /// What its tests need that others do not.
    pub(super) need: Resources,
    /// Whether a worker has collected it.
    pub(super) known: bool,
    pub(super) queue: VecDeque<TestId>,
    pub(super) is_retry: bool,
    /// Whether the snapshot proved wrong for it.
    pub(super) cold: bool,
    /// What has killed a worker that collected it.
    pub(super) skip: Vec<PathBuf>,
    /// Workers in a row that died before any test.
    pub(super) failed_starts: u32,
    /// Whether it is no use starting another worker for it.
    pub(super) abandoned: bool,
}

impl Pool {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            need: Resources::default(),
            known: false,
            queue: VecDeque::new(),
            is_retry: false,
            cold: false,
            skip: Vec::new(),
            failed_starts: 0,
            abandoned: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Starting,
    Collecting(Option<Location>),
    Testing,
    Exiting,
    /// It is leaving, and neither what it says nor how it ends counts.
    Dismissed,
}

#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Worker {
    pub(super) pool: PoolId,
    pub(super) seat: usize,
    pub(super) lease: Lease,
    pub(super) phase: Phase,
    pub(super) clock: Option<Clock>,
    condemned: bool,
    /// Tests set aside for it. Another worker may take those past the first `promised`.
    pub(super) claim: VecDeque<TestId>,
    pub(super) promised: usize,
    /// Whether it has been given an order.
    pub(super) fed: bool,
    pub(super) has_started_a_test: bool,
    pub(super) running: Option<Running>,
    pub(super) uncollected: Vec<Location>,
    pub(super) saw_failure: bool,
    pub(super) internal_error: Option<String>,
    /// The exit code that pytest returned.
    pub(super) status: Option<i32>,
    /// Whether it has said that its GPU context is dead.
    pub(super) poisoned: bool,
    /// A failure that a GPU may be to blame for, with the attempts that a plugin made before it.
    pub(super) in_doubt: Option<(Running, Attempt, Vec<Attempt>)>,
    /// How it died, while its GPUs are being checked.
    pub(super) inquest: Option<Death>,
    /// For how long it had been at its last task when it died.
    pub(super) busy_for: Duration,
}

pub(super) struct Running {
    pub(super) test: TestId,
    pub(super) worker: WorkerId,
    pub(super) since: Duration,
    pub(super) line: Option<u32>,
    /// Its result so far, if that is a failure.
    pub(super) failing: Option<Attempt>,
}

impl Worker {
    pub(super) fn new(pool: PoolId, seat: usize, lease: Lease) -> Self {
        Self { pool, seat, lease, ..Self::default() }
    }

    pub(super) fn is_leaving(&self) -> bool {
        self.condemned || matches!(self.phase, Phase::Exiting | Phase::Dismissed)
    }

    pub(super) fn start(
        &mut self,
        worker: WorkerId,
        since: Duration,
        line: Option<u32>,
    ) -> Option<TestId> {
        let test = self.claim.pop_front()?;
        self.promised = self.promised.saturating_sub(1);
        self.has_started_a_test = true;
        self.running = Some(Running { test, worker, since, line, failing: None });
        Some(test)
    }

    pub(super) fn place(&self) -> Option<&Location> {
        if let Phase::Collecting(place) = &self.phase { place.as_ref() } else { None }
    }

    /// The exit code that pytest returned, if the process went on to exit with it.
    pub(super) fn confirmed_status(&self, death: &Death) -> Option<i32> {
        self.status.filter(|&status| death.ending == Ending::Exited(Exit::Code(status)))
    }

    pub(super) fn restart_clock(&mut self, now: Duration, limit: Option<Duration>) {
        self.clock = (!self.condemned).then_some(Clock::start(now, limit));
    }

    /// Notes that it is being ended, and tells whether that is news.
    pub(super) fn condemn(&mut self) -> bool {
        self.clock = None;
        !std::mem::replace(&mut self.condemned, true)
    }
}

/// Why no more tests are started.
pub(crate) enum Stop {
    Cancelled(String),
    Deadline,
    Failures(usize),
    Restarts(u32),
    Misuse {
        problem: String,
        hint: Option<String>,
    },
    /// A test or a plugin ended the session. `asked` means by `pytest.exit`.
    Halted {
        reason: String,
        by: WorkerId,
        asked: bool,
        code: Option<i32>,
    },
}

impl Stop {
    pub(crate) fn status(&self, all_passed: bool) -> Status {
        match self {
            Self::Cancelled(_) => Status::Cancelled,
            Self::Misuse { .. } | Self::Halted { asked: true, code: Some(2), .. } => Status::Error,
            Self::Halted { code: Some(0), .. } if all_passed => Status::Passed,
            _ => Status::Failed,
        }
    }

    pub(crate) fn reason(&self) -> String {
        match self {
            Self::Cancelled(reason)
            | Self::Misuse { problem: reason, .. }
            | Self::Halted { reason, .. } => reason.clone(),
            Self::Deadline => "the deadline passed".into(),
            Self::Failures(1) => "stopped after the first failure".into(),
            Self::Failures(count) => format!("stopped after {count} failures"),
            Self::Restarts(most) => format!("gave up after {most} restarts"),
        }
    }

    pub(crate) fn hint(&self) -> Option<String> {
        match self {
            Self::Misuse { hint, .. } => hint.clone(),
            Self::Restarts(_) => Some("`max-restarts` in gpu-test.yml sets this limit".into()),
            _ => None,
        }
    }

    /// The cause of the tests that it leaves unfinished.
    pub(crate) fn cause(&self) -> Option<Cause> {
        match self {
            Self::Cancelled(_) => Some(Cause::Cancelled),
            Self::Deadline => Some(Cause::Timeout),
            _ => None,
        }
    }
}
