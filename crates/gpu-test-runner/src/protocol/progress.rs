//! The messages that workers and attached sessions both send.

use std::path::PathBuf;

use gpu_test_report::{Attempt, StateChange};
use serde::{Deserialize, Serialize};

/// What a session of pytest or unittest is doing, in roughly the order sent.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    /// The session is importing this file, or none in particular.
    Collecting { location: Option<Location> },
    /// The file or class with this id was skipped, or could not be collected.
    Uncollected { id: String, attempt: Attempt },
    /// What earlier tests have left changed, for the tests that begin from now on.
    StateChanged { changes: Vec<StateChange> },
    /// A test has begun. `timeout` is the seconds in its `timeout` mark, where zero is no limit.
    Started { id: String, line: Option<u32>, timeout: Option<f64> },
    /// The running test has this many seconds from now, or else the usual limit.
    TimeLimit { seconds: Option<f64> },
    /// pytest-timeout leaves its timer to us: it expires in this many seconds, or is stopped.
    Timer { seconds: Option<f64> },
    /// The running test has failed, and its teardown, which may crash or hang, is yet to come.
    Failing { attempt: Attempt },
    /// The session is tearing down a fixture that tests share, or no longer any. `cause` names that.
    SharedTeardown { cause: Option<String> },
    /// The running test's result, and the attempts that a rerun plugin made before it.
    /// After a skip or an xfail, `unmet` has the test's prerequisites that have not passed in a worker.
    Finished { last: Attempt, earlier: Vec<Attempt>, unmet: Vec<Unmet>, lack: Option<Lack> },
    /// A test or a plugin is ending the session early.
    Halted { reason: String, by_pytest_exit: bool },
    /// pytest or a plugin raised an error that belongs to no test.
    InternalError { traceback: String },
    /// Only pytest's last hooks are left. If one of them ends the process, its exit code is the
    /// session's.
    Finishing,
    /// The session is over. `will_exit` means that the session was the interpreter's whole
    /// program, so the process should exit next.
    Done { exit_code: i32, will_exit: bool },
}

/// What a test has shown to be missing from its worker's lease.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lack {
    Gpus,
    Memory,
}

/// A test file, or a folder with a conftest.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Location {
    pub(crate) path: PathBuf,
    pub(crate) id: String,
}

/// A prerequisite that has not passed in a worker.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Unmet {
    pub(crate) id: String,
    /// Whether a mark has skipped it there, or has skipped a test that it depends on.
    pub(crate) is_skipped_by_mark: bool,
}
