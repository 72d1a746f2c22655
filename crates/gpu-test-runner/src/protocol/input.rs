//! What a core is told.

use std::time::Duration;

use gpu_test_process::{Exit, Signal};
use gpu_test_report::Test;

use super::{CallUpdate, Control, Progress, Role};

/// Numbers the process trees that the runner starts for a suite, from 0. Each is a pytest worker,
/// or one run of a job.
pub(crate) type WorkerId = usize;
/// Numbers the attached sessions of one run of a job, from 0.
pub(crate) type SessionId = usize;

/// Something that has happened, which the driver tells a core.
///
/// `U` is what a running worker reports: a [`WorkerUpdate`] or a [`JobUpdate`].
#[derive(Debug)]
pub(crate) enum Input<U> {
    /// Time has passed, or another suite has freed GPUs.
    Tick,
    /// A running worker has reported something.
    Update { worker: WorkerId, update: U },
    /// The worker and all its descendants have ended. No update follows.
    Exited { worker: WorkerId, report: ExitReport },
    /// The answer to `Command::CheckGpus`: the index of each sick GPU, and what is wrong with it. In
    /// `errors` are the GPUs that work again after an error of their hardware.
    GpusChecked { worker: WorkerId, faults: Vec<(usize, String)>, errors: Vec<(usize, String)> },
    /// The caller has cancelled the run.
    Cancel { reason: String },
    /// A script has sent its pytest this signal. The workers have been sent it too.
    Signalled { signal: Signal },
    /// The machine has run out of open files or processes, so no worker can be relied on.
    Shortage { reason: String },
}

/// From a pytest worker.
#[derive(Clone, Debug)]
pub(crate) enum WorkerUpdate {
    /// The worker's process exists.
    Spawned,
    /// What the worker's session is doing.
    Progress(Progress),
    /// What the scheduler needs to know besides.
    Control(Control),
    /// A line from the worker could not be parsed.
    Unreadable { error: String },
}

/// From a job.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "most updates are of the large variant")]
pub(crate) enum JobUpdate {
    Watched {
        session: SessionId,
        update: SessionUpdate,
    },
    Forked {
        session: SessionId,
        update: CallUpdate,
    },
    /// The results in one JUnit file that the job has written, once its processes have ended.
    Junit {
        results: Vec<Test>,
        /// Whether a call has written the file. Its program may have added results since.
        is_of_call: bool,
    },
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "most updates are of the large variant")]
pub(crate) enum SessionUpdate {
    /// The session has connected. A session that runs by itself has no role. `can_resume` is set for
    /// unittest in the job's own process, which can be started again without the tests that have run.
    Joined { role: Option<Role>, can_resume: bool },
    /// The session runs these tests on the shard with this number, and on no other.
    Assigned { ids: Vec<String>, shard: usize },
    /// The session is xdist's controller.
    Delegated,
    /// The tests that the session is going to run.
    Announced { ids: Vec<String> },
    /// What the session is doing.
    Progress(Progress),
    /// A line from the session could not be parsed.
    Unreadable { error: String },
    /// The session's process has ended, or has closed its connection.
    Exited { report: ExitReport },
}

/// The summary of a failed pytest or unittest, which a job has printed while no session reported.
#[derive(Clone, Debug)]
pub(crate) struct UnreportedFailure {
    pub(crate) summary: String,
    /// Whether no session that reported has been seen to print one. Its log may have come later.
    pub(crate) may_be_a_log: bool,
}

/// What is known about a process that has ended.
#[derive(Clone, Debug)]
pub(crate) struct ExitReport {
    pub(crate) ending: Ending,
    /// The Python stacks, if the runner ended the process.
    pub(crate) stacks: String,
    /// What the process wrote since its latest test began.
    pub(crate) output: String,
    pub(crate) unreported_failure: Option<UnreportedFailure>,
    /// The most bytes of GPU memory that a worker was seen to hold at once.
    pub(crate) peak_gpu_memory: Option<u64>,
}

impl ExitReport {
    pub(crate) fn new(ending: Ending) -> Self {
        Self {
            ending,
            stacks: String::new(),
            output: String::new(),
            unreported_failure: None,
            peak_gpu_memory: None,
        }
    }
}

/// Why a process is gone.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    /// The process ended by itself, or was killed by another program.
    Exited(Exit),
    /// The process was not our child, so its status is unknown. Python may have named the signal.
    Vanished { signal: Option<&'static str> },
    /// The runner ended the process because this limit had passed.
    TimedOut { after: Duration },
    /// The runner ended the process through no fault of its test, as on cancellation.
    Interrupted,
    /// The process could not be started.
    NotStarted { error: String },
}
