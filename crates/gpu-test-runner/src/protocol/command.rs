//! What a core asks the driver to do.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_report::Test;
use serde::Serialize;

use super::{Ending, Instruction, Location, SessionId, WorkerId};
use crate::Event;

/// `S` specifies the process to start, and `R` is a request to a running one.
#[derive(Debug)]
pub(crate) enum Command<S, R> {
    /// Start a worker that sees the GPUs with these indexes, whose memory `sharers` workers divide.
    Start { worker: WorkerId, gpus: Vec<usize>, sharers: usize, spec: S },
    /// Pass a request to a worker.
    Send { worker: WorkerId, request: R },
    /// End a worker and all its descendants.
    End { worker: WorkerId, ending: Ending },
    /// Check the health of these GPUs, which may be to blame for the end of a worker.
    CheckGpus { worker: WorkerId, gpus: Vec<usize> },
    /// Give the caller a final result. `file` is set for a test or a file that a worker collected.
    Report { test: Box<Test>, file: Option<PathBuf> },
    /// Tell the caller that a worker is taking long over something.
    AnnounceSlow { worker: WorkerId, what: String, notice: Notice },
    /// Give the caller any other event.
    Emit(Event),
}

#[derive(Debug)]
pub(crate) struct Notice {
    pub(crate) elapsed: Duration,
    /// The first notice comes with the stacks.
    pub(crate) is_first: bool,
}

pub(crate) type WorkerCommand = Command<WorkerSpec, Instruction>;
pub(crate) type JobCommand = Command<JobSpec, JobRequest>;

/// What the core decides about one run of a job.
#[derive(Debug)]
pub(crate) struct JobSpec {
    pub(crate) job: Job,
    /// The ids of the tests that ran before the job's unittest died, and are not to run again.
    pub(crate) done: Vec<String>,
}

/// What the core decides about a new worker. The worker reads this in its settings.
#[derive(Debug, Serialize)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct WorkerSpec {
    /// The worker's number among those that run at once, as in xdist's `gw0`.
    pub(crate) slot: usize,
    #[serde(flatten)]
    pub(crate) scope: Scope,
    /// Files and folders not to collect.
    pub(crate) skip: Vec<PathBuf>,
    /// What a test that is run again has turned out to depend on.
    pub(crate) prerequisites: BTreeMap<String, Vec<String>>,
    /// How many reruns of pytest-rerunfailures are left to a test that has killed its process.
    pub(crate) reruns_left: Option<u32>,
    /// Whether the worker runs a test that has run before.
    pub(crate) is_retry: bool,
    /// Whether each test has to follow the earlier tests of its file, whose results are known.
    pub(crate) runs_whole_file: bool,
    /// Whether a test that fails in this worker gets another try.
    pub(crate) has_try_left: bool,
    /// Whether to become the controller, if pytest's options or ours ask for parallel workers.
    pub(crate) may_control: bool,
    /// Whether to wait for `Instruction::Join`, and to look like a worker of xdist.
    pub(crate) has_controller: bool,
    /// Whether the worker collects tests that are not for it, and so has to ask which are.
    pub(crate) is_part: bool,
    /// Whether the worker's command line is to name its tests, as for `pytest FILE::TEST`.
    pub(crate) is_for_named_tests: bool,
    /// Whether the worker sees all GPUs and runs no test, so that it says which tests there are.
    pub(crate) is_collector: bool,
    /// Whether the worker's lease hides some of the suite's GPUs.
    pub(crate) is_narrowed: bool,
    /// Whether other workers may use the same GPU meanwhile.
    pub(crate) shares_gpu: bool,
    /// Whether to send the collected tests. Once one worker has, the others need not.
    pub(crate) report_tests: bool,
    /// Whether to start a new interpreter, and not fork one from the snapshot.
    pub(crate) is_cold: bool,
    /// Whether to delay the fork while another worker is still sending preload hints.
    pub(crate) wait_for_preload: bool,
}

/// What a worker collects.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "scope", content = "scope_location")]
pub(crate) enum Scope {
    #[default]
    All,
    /// The names of the test files, with none imported: all files, or those of one folder.
    Listing(Option<Location>),
    File(Location),
    /// The worker runs only to be the host of isolated files.
    Nothing,
}

/// One command of a suite that starts its own test processes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    /// The id of the job's own result, for an exit that no test explains.
    pub(crate) id: String,
    pub(crate) command_line: Vec<OsString>,
    /// The shell command that runs the job again.
    pub(crate) rerun: String,
    /// Whether the job is a file that seems to have tests for unittest or pytest.
    pub(crate) has_test_cases: bool,
}

#[derive(Debug)]
pub(crate) enum JobRequest {
    /// Let a script go on. A watched session waits for this after each failure, and a forked call
    /// at its end.
    Resume { session: SessionId },
    /// Kill only these sessions, because the limit `after` has passed.
    Kill { sessions: Vec<SessionId>, after: Duration },
}
