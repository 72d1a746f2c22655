//! The result model. `results.json` is these types, serialized.

mod counts;
mod coverage;
mod environment;
mod split;
mod status;
mod test;
mod timeline;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::counts::Counts;
pub use self::coverage::{ChangedLines, Coverage, CoverageNotes};
pub use self::environment::{Gpu, Identity, Version};
pub use self::split::Split;
pub use self::status::{Cause, Outcome, Status};
pub use self::test::{Attempt, OnBase, Recent, Reused, StateChange, Subtests, Test};
use self::timeline::rounded;
pub use self::timeline::{MERGED_PARTS, Part, Step};

/// A whole run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Results {
    /// The version of this format.
    pub version: u32,
    /// How the run ended.
    pub status: Status,
    /// The reason for the status, if the tests' outcomes do not explain it.
    pub reason: Option<String>,
    /// What failed the run outside its suites, such as a coverage threshold or a required upload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// Problems that fail nothing, and belong to no suite.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The commit that was tested.
    pub commit: Option<String>,
    /// The commit that [`Test::on_base`] speaks of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// When the run began, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<f64>,
    /// Which attempt of the CI job this run was, counted from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// The CI host's name for the job that made this run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ci_job: Option<String>,
    /// In a part of a run, the services of the required uploads that it leaves to `merge`. That job may
    /// lack the configuration, and would not know of them otherwise.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uploads_left_to_merge: Vec<String>,
    /// In a shard, whether it has run any of each test that the command line names. Some shard must have.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub named_tests: BTreeMap<String, bool>,
    /// Seconds of wall time.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
    /// The runs that were merged into this one, if any were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// The timed steps of the run, in the order they began.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
    /// The selected suites, in the order they ran.
    pub suites: Vec<Suite>,
    /// How much of the code the tests ran, if that was measured and no data is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<Coverage>,
    /// What keeps `coverage` from being there, or from being judged.
    #[serde(default, skip_serializing_if = "CoverageNotes::is_empty")]
    pub coverage_notes: CoverageNotes,
}

impl Results {
    /// A run with no suites yet.
    pub fn new(status: Status) -> Self {
        Self {
            version: 1,
            status,
            reason: None,
            errors: Vec::new(),
            warnings: Vec::new(),
            commit: None,
            base: None,
            started: None,
            attempt: None,
            ci_job: None,
            uploads_left_to_merge: Vec::new(),
            named_tests: BTreeMap::new(),
            duration: 0.0,
            parts: Vec::new(),
            steps: Vec::new(),
            suites: Vec::new(),
            coverage: None,
            coverage_notes: CoverageNotes::default(),
        }
    }

    /// The outcomes of all suites, added up.
    pub fn counts(&self) -> Counts {
        self.suites.iter().flat_map(|suite| &suite.tests).collect()
    }

    /// The `limit` slowest tests, slowest first. Those under 50 ms are left out.
    pub fn slowest(&self, limit: usize) -> Vec<(&Suite, &Test)> {
        let mut tests: Vec<_> = self.tests().filter(|(_, test)| test.duration >= 0.05).collect();
        tests.sort_by(|(_, a), (_, b)| b.duration.total_cmp(&a.duration));
        tests.truncate(limit);
        tests
    }

    /// Applies `edit` to every string that may quote a test or a step, apart from the tests' ids.
    #[doc(hidden)]
    pub fn edit_text(&mut self, mut edit: impl FnMut(&mut String)) {
        let CoverageNotes { missing, warnings, .. } = &mut self.coverage_notes;
        let of_run = self.reason.iter_mut().chain(&mut self.errors).chain(missing).chain(warnings);
        let of_run = of_run.chain(&mut self.warnings);
        of_run.chain(self.steps.iter_mut().map(|step| &mut step.name)).for_each(&mut edit);
        for suite in &mut self.suites {
            let texts = suite.reason.iter_mut().chain(&mut suite.warnings);
            texts.chain(&mut suite.arguments).for_each(&mut edit);
            suite.tests.iter_mut().for_each(|test| test.edit_text(&mut edit));
        }
    }

    /// Every test, with its suite.
    pub fn tests(&self) -> impl Iterator<Item = (&Suite, &Test)> {
        self.suites.iter().flat_map(|suite| suite.tests.iter().map(move |test| (suite, test)))
    }
}

/// One run of one suite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Suite {
    /// The suite's name in the configuration.
    pub name: String,
    /// The variant that ran.
    pub variant: Option<String>,
    /// The label of the CI job.
    pub job: Option<String>,
    /// The platform that it ran on.
    pub platform: Option<String>,
    /// The label of the device.
    pub device: Option<String>,
    /// The shard, as `K/N`.
    pub shard: Option<String>,
    /// How its tests were divided among the shards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// Whether the suite ran as its commit defines it: in a clean tree, and with no argument that may
    /// select tests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub as_committed: bool,
    /// Whether the files were those of the commit.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_clean_tree: bool,
    /// Whether its job chose single tests or variants, or skipped the suite for what has changed.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_narrowed: bool,
    /// A digest of pytest's arguments from the command line, if they do more than shape its output.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments_digest: Option<String>,
    /// A digest of the tests, the flags and the arguments that were asked for beyond the file, less those
    /// that only shape the output. Unlike `invocation`, it is known before any set-up.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// A digest of what the command line and the suite's `script` patterns made it run.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invocation: Option<String>,
    /// The config file, from the repository's root, unless it is the usual one there.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    /// pytest's arguments from the command line, unless the suite has passed. `$WORKSPACE` stands for
    /// the project's folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// The `PYTHONHASHSEED` that all of its tests had, if they shared one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash_seed: Option<u32>,
    /// What has to be the same for a later run to reuse its passes.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// A digest of each file outside the project that its tests have used, by its path from the root.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub outside_files: BTreeMap<String, String>,
    /// Whether a plugin has failed a session in which a test had failed already.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed_session: bool,
    /// How the suite ended.
    pub status: Status,
    /// The reason for the status, if the tests' outcomes do not explain it.
    pub reason: Option<String>,
    /// When the suite began, in seconds from the start of the run. In merged results this is 0, and
    /// the times of workers and attempts count from the start of their part.
    #[serde(default, serialize_with = "rounded")]
    pub start: f64,
    /// Seconds of wall time, summed over its shards.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
    /// Problems that do not fail the suite, such as a leaked process.
    pub warnings: Vec<String>,
    /// In shards with pytest's `max_warnings`, the warnings that their tests gave.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning_count: Option<WarningCount>,
    /// The processes that ran its tests, in the order they ended.
    #[serde(default)]
    pub workers: Vec<Worker>,
    /// The versions of Python, torch, CUDA and whatever else was required.
    #[serde(default)]
    pub versions: Vec<Version>,
    /// The version of each package that its Python had.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, String>,
    /// If it is red or skips more than the base, the packages that differ from its last green run, each
    /// as `name (old then, new now)`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changed_packages: Vec<String>,
    /// The GPUs that the suite could see.
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    /// How many entries `tests` must have. A suite with fewer has lost some, and does not pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<usize>,
    /// The suite's tests, in the order they ended.
    pub tests: Vec<Test>,
}

impl Suite {
    /// Creates a suite that has not run yet. Its status starts as `Cancelled`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The name followed by the variant, job, platform and device, such as `unit (fused, cuda)`.
    pub fn title(&self) -> String {
        let labels = [&self.variant, &self.job, &self.platform, &self.device];
        let labels: Vec<&str> = labels.into_iter().filter_map(Option::as_deref).collect();
        if labels.is_empty() {
            self.name.clone()
        } else {
            format!("{} ({})", self.name, labels.join(", "))
        }
    }

    /// The outcomes of its tests, added up.
    pub fn counts(&self) -> Counts {
        self.tests.iter().collect()
    }
}

/// How many warnings some tests gave, and how many all tests of their suite may give.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarningCount {
    pub(crate) count: u64,
    pub(crate) allowed: u64,
}

impl WarningCount {
    pub(crate) fn plus(self, other: Self) -> Self {
        let count = self.count.saturating_add(other.count);
        Self { count, allowed: self.allowed.min(other.allowed) }
    }
}

/// One pytest process of a suite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Worker {
    /// The worker's number within its suite, counted from 0.
    pub number: usize,
    /// In merged results, an index into [`Results::parts`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
    /// In merged results, the number that the worker has in its part's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number_in_part: Option<usize>,
    /// Seconds from the start of the suite.
    #[serde(serialize_with = "rounded")]
    pub start: f64,
    /// How long the worker lived, in seconds.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
    /// The GPUs that the worker could see, as the visibility variable names them.
    pub gpus: Vec<String>,
    /// The highest sampled GPU memory use of the worker and its descendants, in bytes.
    pub peak_gpu_memory: Option<u64>,
    /// The test that failed here for a fault of a GPU, so that the attempt does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub voided: Option<Voided>,
}

/// An attempt that failed for a fault of a GPU. It lasted until its worker's end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Voided {
    /// The test's id.
    pub test: String,
    /// How long before its worker's end it began, in seconds.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
}

impl Worker {
    /// Creates a worker with the given number, and no times or GPUs.
    pub fn new(number: usize) -> Self {
        Self { number, ..Self::default() }
    }
}
