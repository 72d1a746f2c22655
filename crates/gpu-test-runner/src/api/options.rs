//! What to run, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_report::Test;

use crate::{Coverage, Gpus, Selection, Shard, Terminal};

/// Shards have no way to agree on a random seed.
const SHARDS_HASH_SEED: u32 = 1;

/// One suite. The defaults give each test the outcome that `python -m pytest` gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Tells the suite from others that share pytest's cache, so that each has its own failures for
    /// `--lf`.
    pub name: String,
    /// What to run.
    pub work: Work,
    /// A command that starts the work, perhaps once for each rank, such as `mpiexec -n 2`.
    pub launcher: Vec<String>,
    /// Arguments for each file of [`Work::Scripts`].
    pub script_args: Vec<String>,
    /// Patterns, relative to `directory`, of the JUnit files that [`Work::Shell`] writes. Their cases
    /// become its results.
    pub junit: Vec<String>,
    /// Whether files of [`Work::Scripts`] that use unittest or pytest name each test they run.
    pub verbose: bool,
    /// The interpreter, or a program that starts it.
    pub python: PathBuf,
    /// Arguments for that program, such as `-X dev`.
    pub python_args: Vec<String>,
    /// Arguments for pytest.
    pub pytest_args: Vec<String>,
    /// The absolute path of the folder that pytest runs in.
    pub directory: PathBuf,
    /// The absolute path of the project. Files in results are named from here, and no module in it
    /// is preloaded, except from a `site-packages`.
    pub root: PathBuf,
    /// Variables to add to the inherited environment.
    pub env: Vec<(String, String)>,
    /// More variables to add, which are left out of the command that reruns a test.
    pub unlisted_env: Vec<(OsString, OsString)>,
    /// The `PYTHONHASHSEED` of all of the suite's processes, unless the environment has one. With
    /// `None`, [`Self::draw_hash_seed`] decides.
    #[doc(hidden)]
    pub hash_seed: Option<u32>,
    /// Which of the tests run.
    #[doc(hidden)]
    pub selection: Selection,
    /// For plain [`Work::Pytest`]: results of an earlier run of the same suite, by id. Those that are
    /// marked as reused are reported in place of running their tests.
    #[doc(hidden)]
    pub earlier: BTreeMap<String, Test>,
    /// With `None`, a test that enters the debugger fails.
    #[doc(hidden)]
    pub terminal: Option<Terminal>,
    /// Variables to remove from the inherited environment.
    pub removed_env: Vec<String>,
    /// Bounds one test, one file's import and the interpreter's exit.
    pub timeout: Option<Duration>,
    /// Shorter limits for single tests of a worker, by id. A `timeout` mark outranks them.
    #[doc(hidden)]
    pub test_limits: BTreeMap<String, Duration>,
    /// Bounds the whole suite.
    pub deadline: Option<Duration>,
    /// How often a failed test is tried again, each time in a new process.
    pub retries: u32,
    /// How many workers run at once. If not set, pytest's `-n` decides, and otherwise one does.
    pub workers: Option<NonZeroUsize>,
    /// The part of the tests to run. Of [`Work::Shell`], each call of pytest is divided.
    /// [`Work::Scripts`] and work with a launcher cannot be.
    pub shard: Option<Shard>,
    /// How long tests took before, by id. Shards are balanced by these durations, and with several
    /// workers the longest files start first.
    pub durations: BTreeMap<String, Duration>,
    /// The ids of tests, or of files, to run before all others.
    pub first_tests: BTreeSet<String>,
    /// The absolute paths of the files to run right after `first_tests`.
    pub first_files: BTreeSet<PathBuf>,
    /// The ids of the tests that are known to need more than a lease, and so are not tried with one.
    pub need_all_gpus: BTreeSet<String>,
    /// The GPUs, and how workers share them.
    pub gpus: Gpus,
    /// What gets a process to itself.
    pub isolation: Isolation,
    /// Whether workers may be forked, from a snapshot or from a script's pytest. Only Linux can.
    pub fork: bool,
    /// The top-level packages that a snapshot may import, beside torch, numpy, scipy, sympy and
    /// transformers.
    pub preload: Vec<String>,
    /// Whether to stop at the first failure.
    pub fail_fast: bool,
    /// Tests whose failures fail nothing: ids, or the folders, files or classes that hold them.
    /// `*` stands for any text.
    pub quarantine: Vec<String>,
    /// How many crashes, timeouts and GPU faults to survive. If not set, pytest's
    /// `--max-worker-restart` decides, and otherwise it is 100. In a script, each call of pytest
    /// has this many.
    pub max_restarts: Option<u32>,
    /// How to measure the suite's processes, if at all.
    pub coverage: Option<Coverage>,
}

impl Options {
    /// Whether the runner starts pytest itself, and so can choose the tests that it runs.
    #[doc(hidden)]
    pub fn is_plain_pytest(&self) -> bool {
        self.work == Work::Pytest && self.launcher.is_empty()
    }

    /// Runs every test in `directory`, an absolute path.
    pub fn new(python: impl Into<PathBuf>, directory: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        Self {
            name: String::new(),
            work: Work::Pytest,
            launcher: Vec::new(),
            script_args: Vec::new(),
            junit: Vec::new(),
            verbose: false,
            python: python.into(),
            python_args: Vec::new(),
            pytest_args: Vec::new(),
            root: directory.clone(),
            directory,
            env: Vec::new(),
            unlisted_env: Vec::new(),
            hash_seed: None,
            selection: Selection::default(),
            earlier: BTreeMap::new(),
            terminal: None,
            removed_env: Vec::new(),
            timeout: None,
            test_limits: BTreeMap::new(),
            deadline: None,
            retries: 0,
            workers: None,
            shard: None,
            durations: BTreeMap::new(),
            first_tests: BTreeSet::new(),
            first_files: BTreeSet::new(),
            need_all_gpus: BTreeSet::new(),
            gpus: Gpus::default(),
            isolation: Isolation::None,
            fork: true,
            preload: Vec::new(),
            fail_fast: false,
            quarantine: Vec::new(),
            max_restarts: None,
            coverage: None,
        }
    }

    /// A seed, so that ids made from a set mean the same test in every worker. A launcher's ranks and a
    /// command's programs get none, since one seed for all of them could hide a fault.
    #[doc(hidden)]
    pub fn draw_hash_seed(&self) -> Option<u32> {
        match self.work {
            _ if self.shard.is_some() => Some(SHARDS_HASH_SEED),
            _ if !self.launcher.is_empty() => None,
            Work::Shell(_) => None,
            Work::Pytest | Work::Scripts(_) => Some(fastrand::u32(1..)),
        }
    }

    /// The command line on which the interpreter runs `program`: a file, or `-m` and a module.
    pub(crate) fn python_line(&self, program: &[&OsStr], args: &[String]) -> Vec<OsString> {
        let mut words = vec![self.python.clone().into()];
        words.extend(self.python_args.iter().map(OsString::from));
        words.extend(program.iter().map(OsString::from).chain(args.iter().map(OsString::from)));
        words
    }

    pub(crate) fn pytest_line(&self, args: &[String]) -> Vec<OsString> {
        self.python_line(&["-m".as_ref(), "pytest".as_ref()], args)
    }

    /// The seconds that [`Self::test_limits`] give a test.
    pub(crate) fn limit_of(&self, id: &str) -> Option<f64> {
        self.test_limits.get(id).map(Duration::as_secs_f64)
    }

    /// Whether the suite's processes have this variable.
    pub(crate) fn has_variable(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    /// The value that the suite's processes are given, before the runner adds anything.
    pub(crate) fn variable(&self, name: &str) -> Option<OsString> {
        let listed = self.env.iter().rfind(|(own, _)| own == name).map(|(_, it)| it.into());
        let unlisted =
            self.unlisted_env.iter().rfind(|(own, _)| own == name).map(|(_, it)| it.into());
        let inherited =
            std::env::var_os(name).filter(|_| !self.removed_env.iter().any(|it| it == name));
        listed.or(unlisted).or(inherited)
    }

    /// Whether the caller asks for several workers. pytest's `-n` is not known here.
    pub(crate) fn is_parallel(&self) -> bool {
        self.workers.is_some_and(|workers| workers.get() > 1)
    }
}

/// What a suite runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// pytest, with [`Options::pytest_args`].
    #[default]
    Pytest,
    /// A shell command. Each pytest that it starts reports its tests, and runs with these options
    /// if it can be forked.
    Shell(String),
    /// Python files, relative to [`Options::directory`], each in a process of its own.
    Scripts(Vec<PathBuf>),
}

/// What gets a process to itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Nothing: a worker runs tests until none is left.
    #[default]
    None,
    /// Each file, with the verdicts of one `python -m pytest FILE` per file.
    File,
    /// Each test.
    Test,
}
