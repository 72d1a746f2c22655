//! What the host is told: the one session that shows plugins the whole suite.

use gpu_test_report::Outcome;
use serde::Serialize;

use super::WorkerId;

/// Something that has happened outside the host's process.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HostEvent {
    Result(FinalResult),
    /// The worker waits until its controller has sent `Control::NodeConfigured`.
    WorkerStarted {
        worker: WorkerId,
        slot: usize,
    },
    WorkerEnded {
        worker: WorkerId,
    },
}

/// Enough to find pytest's reports in the worker's log, or else to make them up.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct FinalResult {
    pub(crate) id: String,
    /// Where the test's last attempt ran. `None` if it is reused, or the result is not a test's.
    pub(crate) worker: Option<WorkerId>,
    pub(crate) is_reused: bool,
    pub(crate) outcome: Outcome,
    pub(crate) duration: f64,
    pub(crate) line: Option<u32>,
    pub(crate) details: String,
}

/// What a host needs in order to end the session.
#[derive(Debug, Serialize)]
pub(crate) struct Conclusion {
    /// What the host has not seen yet.
    pub(crate) events: Vec<HostEvent>,
    /// How many results have failed with no excuse, or are unfinished.
    pub(crate) failures: usize,
    /// The ids of the failures that the quarantine covers.
    pub(crate) quarantined: Vec<String>,
    /// Whether the suite has any test, if perhaps on another shard or outside the selection.
    pub(crate) has_tests: bool,
    /// Whether other shards run some of the tests.
    pub(crate) is_partial: bool,
    /// pytest's words for it, if the limit on failures has ended the session.
    pub(crate) stop: Option<String>,
}
