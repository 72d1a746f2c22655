//! What a run tells its caller.

use std::path::PathBuf;
use std::time::Duration;

use gpu_test_report::{Split, Status, Test, Voided, WarningCount, Worker};

use crate::Measured;

/// Something that happened. Its text may come from tests, and so may hold anything.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// With isolation, this many more files are going to be collected, one at a time.
    Listed(usize),
    /// The suite has been divided among the shards. Only this shard's tests follow.
    #[non_exhaustive]
    Divided {
        /// What the other shards have to agree on.
        split: Split,
        /// How much of the suite this shard has, in words.
        share: String,
    },
    /// An entry of [`Split::cut_files`], which replaces any earlier one of that file.
    CutFile {
        /// The file's id.
        file: String,
        /// A digest of the tests that this shard has collected from the file.
        digest: String,
    },
    /// These tests are going to run. With isolation, this event comes once for each file.
    Collected(Vec<String>),
    /// An attempt at this test began.
    Started(String),
    /// This failed attempt is not the test's last.
    Retrying(Box<Test>),
    /// The final result of a test, of a file that could not be collected, or of a fault that
    /// belongs to neither.
    Finished(Box<Test>),
    /// A worker has ended.
    Worker(Worker),
    /// A GPU has failed a check, and no further test gets it.
    #[doc(hidden)]
    Withdrawn {
        /// Its entry in [`Gpus::ids`](crate::Gpus::ids).
        gpu: String,
        /// What the check has found.
        fault: String,
    },
    /// The last attempt of a worker that has ended does not count, since a GPU is to blame.
    #[doc(hidden)]
    Voided {
        /// The worker's number.
        worker: usize,
        /// The attempt.
        attempt: Voided,
    },
    /// Until the suite ends, its processes save their coverage data in this folder.
    #[doc(hidden)]
    Measuring(PathBuf),
    /// The tests use these files, which are neither the project's nor installed. A relative path
    /// starts at the project's root.
    #[doc(hidden)]
    OutsideFiles(Vec<String>),
    /// A plugin has failed a session, whose exit status does not show that, since a test failed too.
    #[doc(hidden)]
    SessionFailed,
    /// A debugger is taking over the user's terminal.
    #[doc(hidden)]
    Debugging,
    /// Something is taking long.
    #[non_exhaustive]
    Slow {
        /// A test's id, or a description.
        what: String,
        /// The time taken so far.
        elapsed: Duration,
        /// The time that it took in earlier runs.
        usual: Option<Duration>,
        /// In the first notice, the Python stacks of its processes.
        stacks: Option<String>,
    },
    /// Whole lines that pytest did not capture, as with `-s`.
    Output(String),
    /// A line of output has declared this value secret, as with GitHub's `::add-mask::`. This comes
    /// before any event that holds later output.
    Secret(String),
    /// Output for the log of one rank of a distributed test.
    #[non_exhaustive]
    RankOutput {
        /// Counts from 0.
        rank: usize,
        /// The test's id.
        test: String,
        /// Whole lines.
        lines: String,
    },
    /// pytest's header: versions, plugins, seeds.
    Header(String),
    /// What pytest and its plugins print at the end, such as warnings or a coverage table.
    Footer(String),
    /// Something that deserves a look but fails nothing.
    Warning(String),
    /// How workers were started, and why.
    Note(String),
}

/// How a suite ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The verdict. `Error` means that the options or the interpreter are wrong, `out_of_gpus` or
    /// `out_of_resources`.
    pub status: Status,
    /// The reason for the verdict, if the tests' outcomes do not explain it.
    pub reason: Option<String>,
    /// What the user can do about `reason`.
    pub hint: Option<String>,
    /// Where pytest's `--junitxml` asks for a report, if no pytest could write a whole one, as after a
    /// cancellation. Writing it is then left to the caller.
    pub junit: Option<PathBuf>,
    /// The report that pytest has written for `--junitxml`.
    #[doc(hidden)]
    pub written_junit: Option<PathBuf>,
    /// In a shard with pytest's `max_warnings`, what has to be added up.
    #[doc(hidden)]
    pub warning_count: Option<WarningCount>,
    /// How many of the slowest tests pytest's `--durations` asks for. Zero means all.
    pub durations: Option<usize>,
    /// Whether nothing has gone wrong, except that no shard has any test.
    #[doc(hidden)]
    pub has_no_tests: bool,
    /// Whether processes were ended for a cancellation, the deadline or a shortage.
    #[doc(hidden)]
    pub was_interrupted: bool,
    /// The GPUs that are now known to be sick.
    pub withdrawn: Vec<String>,
    /// Whether a test could not run because too few healthy GPUs were left.
    pub out_of_gpus: bool,
    /// Whether the suite was stopped because the machine ran out of open files or processes.
    pub out_of_resources: bool,
    /// An interpreter that measured coverage, and so can report on it.
    pub measured_by: Option<PathBuf>,
    /// Why a process that was to be measured was not. Its tests ran all the same.
    pub unmeasured: Option<String>,
    /// What a coverage total has to include for this suite.
    pub measured: Measured,
}

impl Summary {
    pub(crate) fn new(status: Status, reason: Option<String>, hint: Option<String>) -> Self {
        Self {
            status,
            reason,
            hint,
            junit: None,
            written_junit: None,
            warning_count: None,
            durations: None,
            has_no_tests: false,
            was_interrupted: false,
            withdrawn: Vec::new(),
            out_of_gpus: false,
            out_of_resources: false,
            measured_by: None,
            unmeasured: None,
            measured: Measured::default(),
        }
    }
}
