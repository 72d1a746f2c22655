//! The messages to and from a worker: a pytest that we start, and that runs the tests we name.

use std::path::PathBuf;

use gpu_test_report::{Attempt, WarningCount};
use serde::{Deserialize, Serialize};

use super::{Conclusion, HostEvent, Location, PreloadHint, Progress, WorkerId};

/// From a worker. Only `Progress` and `Control` bear on what runs next and on the verdict.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum WorkerMessage {
    /// What the worker's session is doing.
    Progress(Progress),
    /// What the scheduler needs to know besides.
    Control(Control),
    /// The worker has begun to import a library.
    Importing(PreloadHint),
    /// The most GPU memory that torch has held at once in this worker.
    GpuMemory { peak_bytes: u64 },
    /// Whole lines that one rank of a distributed test wrote.
    RankOutput { rank: usize, test: String, lines: String },
    /// Captured lines that may declare a secret.
    Declared { lines: String },
    /// See [`Event::OutsideFiles`](crate::Event::OutsideFiles).
    OutsideFiles { names: Vec<String> },
    /// See [`Event::SessionFailed`](crate::Event::SessionFailed).
    SessionFailed {},
    /// pytest's header: versions, plugins, seeds.
    Header { text: String },
    /// What pytest and its plugins print at the end.
    Footer { text: String },
    /// Something that deserves a look but fails nothing.
    Warning { text: String },
}

/// What the scheduler needs from a worker besides [`Progress`], in roughly the order sent.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Control {
    /// The worker cannot run with this interpreter or these options.
    Refused { problem: String, hint: String },
    /// pytest has read its options.
    Configured(PytestConfig),
    /// The session has a threshold for coverage, or a limit on warnings. A conftest may set those late.
    JudgesATotal,
    /// The process runs no tests, and is the controller from now on. It waits as after `Ready`.
    Controlling,
    /// The controller's plugins have said what a new worker is to be given.
    NodeConfigured { worker: WorkerId, setup: String },
    /// The test files, with none imported, and the folders that need a listing of their own. Under
    /// `--lf`, the files that have no failure on record are `spare`.
    Listed {
        files: Vec<Location>,
        spare: Vec<Location>,
        folders: Vec<Location>,
        conftests: Conftests,
        /// The values of `-k`, `-m` and `--deselect`, and the conftests' flags that are on.
        filters: Vec<String>,
    },
    /// Under `--lf`, the worker has collected a test whose failure is on record.
    FoundLastFailure,
    /// The worker has collected one file, whose tests depend on tests in others.
    NeedsAllFiles,
    /// The worker has collected everything, and has loaded a conftest that not every file has above it.
    HasOutsideConftest,
    /// The worker has collected. If its settings ask for them, here are the tests and their files.
    Collected { files: Vec<PathBuf>, tests: Vec<CollectedTest> },
    /// The worker waits for [`Instruction::Select`].
    Selecting,
    /// The worker waits for tests or for a stop, and the controller for events.
    Ready,
    /// pytest-rerunfailures would run the running test this many more times.
    RerunsLeft { count: u32 },
    /// A test is entering the debugger, and waits for [`Instruction::Debug`].
    Debugging,
    /// The worker's loop is over, and it waits for [`Instruction::Conclude`].
    Leaving,
    /// The worker has begun to end the session as its host.
    Hosting,
    /// A script's pytest is right to have run no test, since its files are skipped, or a plugin
    /// has done something else.
    NothingToRun,
    /// In a shard with pytest's `max_warnings`, what the host has counted.
    WarningsCounted(WarningCount),
    /// The worker is exiting, because its GPU context is dead.
    GpuContextLost,
    /// The worker is exiting, because a module from the snapshot may differ from a real import.
    SnapshotStale { reason: String },
    /// Fixtures that were left up for a test that never came could not be torn down.
    TeardownFailed { attempt: Attempt },
}

/// The conftests that bear on the tests of other folders, which an isolated file's worker may need.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Conftests {
    /// The conftests that add options, which the command line may use whatever is collected.
    with_options: Vec<PathBuf>,
    /// The conftests that are shown all tests, and may drop or move any of them.
    selecting: Vec<PathBuf>,
    /// The folders whose conftests cannot be loaded beside the others.
    clashing: Vec<PathBuf>,
}

/// The pytest options that span workers, and that the runner therefore applies itself.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct PytestConfig {
    pub(crate) workers: usize,
    pub(crate) max_failures: Option<usize>,
    pub(crate) max_restarts: Option<u32>,
    pub(crate) durations: Option<usize>,
    pub(crate) junit: Option<PathBuf>,
    pub(crate) cache: Option<PathBuf>,
    /// In a resumed run, whether a conftest or an option may fail the session for what its passing tests
    /// have done.
    pub(crate) may_judge_session: bool,
    /// Whether pytest-cov measures the session.
    pub(crate) has_pytest_cov: bool,
    /// The arguments, less those that name tests.
    pub(crate) options: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct CollectedTest {
    pub(crate) id: String,
    /// An index into the `files` of the same message.
    pub(crate) file: usize,
    /// Tests of one group run on one worker and one shard, as with xdist's `--dist`.
    pub(crate) group: Option<String>,
    /// Tests of one chain depend on each other, so they share a process even if tests are isolated.
    /// They are of one group too.
    pub(crate) chain: Option<usize>,
    pub(crate) resources: Resources,
    /// A digest of its parameters, if its id may only number them.
    #[serde(default)]
    pub(crate) parameters: Option<String>,
    /// Sent only in a suite with leases, and only if there are any.
    #[serde(default)]
    pub(crate) conditions: Option<Box<Conditions>>,
}

/// What a test's id does not show, and a project may have chosen by the number of GPUs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Conditions {
    /// The reason of a mark that skips the test.
    pub(crate) skip: Option<String>,
    /// What an `xfail` mark says, if one applies.
    pub(crate) xfail: Option<String>,
    /// Whether the test can fail all the same, since that mark is strict or names an exception, or the
    /// condition of its `skipif` is text, which is evaluated later.
    pub(crate) may_fail: bool,
    /// A digest of the test's parameters, its other marks, and the GPUs that it asks for.
    pub(crate) parameters: Option<String>,
}

/// What a test's marks ask for. The order of the fields makes a greater request sort last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) struct Resources {
    /// Whether no other test may run at the same time.
    pub(crate) alone: bool,
    pub(crate) gpus: Option<usize>,
}

impl Resources {
    /// All healthy GPUs, however many those are.
    pub(crate) const ALL_GPUS: Self = Self { alone: false, gpus: Some(usize::MAX) };

    pub(crate) fn wants_all_gpus(self) -> bool {
        self.gpus == Self::ALL_GPUS.gpus
    }
}

/// What a worker has to know before it runs a test again for the sake of one that depends on it.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Failures {
    /// The tests that have cost a worker, and have not passed since. These are not run again.
    pub(crate) fatal: Vec<String>,
    /// The tests whose final outcome is `failed`. These must not pass when they are run again.
    pub(crate) failed: Vec<String>,
}

/// What a worker or the controller waits for.
#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Instruction {
    /// Start pytest with what the controller's plugins have given.
    Join { setup: String },
    /// Show plugins only these of the collected tests.
    Select { tests: Vec<String> },
    /// Run these tests, up to the first that fails. `next` is reserved to follow them, because
    /// pytest decides which fixtures to tear down by the test that comes next.
    Run { tests: Vec<String>, next: Option<String>, failures: Failures },
    /// Take over the user's terminal.
    Debug {},
    /// Run no more tests.
    Stop {},
    /// For the controller: pass these events on to the plugins.
    CatchUp { events: Vec<HostEvent> },
    /// End the session: as the host, or with `None` as one that has seen a part of the suite.
    Conclude { host: Option<Conclusion> },
    /// For a host whose program goes on after pytest: the session's end is known, so return.
    Return {},
}
