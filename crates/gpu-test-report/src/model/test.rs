//! One test, and each attempt at it.

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use super::status::{Cause, Outcome};
use super::timeline::rounded;

/// How many passes in a row suggest that a quarantined test is fixed.
const PASSES_TO_LEAVE_QUARANTINE: u32 = 5;

/// The ids of the entries for problems that belong to no test and no file.
const IDS_OUTSIDE_TESTS: [&str; 11] = [
    "(start-up)",
    "(collection)",
    "(between tests)",
    "(teardown)",
    "(session)",
    "(exit)",
    "(workers)",
    "(controller)",
    "(coverage)",
    "(missing)",
    "(junit)",
];

/// The final result of one test, or of an error that belongs to no test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(clippy::struct_excessive_bools, reason = "each is a field of `results.json`")]
pub struct Test {
    /// pytest's node id.
    pub id: String,
    /// Which of a script's pytest calls ran the test, counted from 1. `id` and `call` together
    /// identify a test within its suite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<u32>,
    /// Whether this is a case from a JUnit file, whose id need not look like a test's.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_junit_case: bool,
    /// Whether the test passed on a retry.
    pub flaky: bool,
    /// Whether the test is quarantined: it runs, but its failure does not fail the suite.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub quarantined: bool,
    /// Whether a lease had too few GPUs for the test, so that it ran with all of its suite's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needed_all_gpus: bool,
    /// Counts over the test's latest runs, this one included. Set if the test was flaky or is
    /// quarantined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recent: Option<Recent>,
    /// For a pass that was taken from an earlier run, which run that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reused: Option<Reused>,
    /// For a failed or flaky test, the earlier tests in its process that left watched state changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<String>,
    /// For a failed test, its result on the base commit, if the history has that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_base: Option<OnBase>,
    /// The start of its message on the base, if it failed there with another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_message: Option<String>,
    /// Whether the test is skipped, and passed on the base.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub newly_skipped: bool,
    /// In merged results, an index into [`Results::parts`](crate::Results::parts), unless the test passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
    /// How many times the test was started.
    pub attempts: u32,
    /// How the last attempt went.
    #[serde(flatten)]
    pub last: Attempt,
    /// The attempts before the last, all failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Attempt>,
    /// For a failed, flaky or unfinished test, a shell command that runs it alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
}

impl Test {
    /// A test that was tried once.
    pub fn new(id: impl Into<String>, outcome: Outcome) -> Self {
        Self { id: id.into(), attempts: 1, last: Attempt::new(outcome), ..Self::default() }
    }

    /// An error that belongs to no test.
    #[doc(hidden)]
    pub fn error(id: impl Into<String>, message: impl Into<String>) -> Self {
        let mut error = Self::new(id, Outcome::Error);
        error.last.message = Some(message.into());
        error
    }

    /// Whether the test failed and is not quarantined.
    pub fn fails(&self) -> bool {
        self.outcome.is_failure() && !self.quarantined
    }

    /// Whether the test keeps its suite from passing: it [fails](Self::fails), or did not finish.
    #[doc(hidden)]
    pub fn is_red(&self) -> bool {
        self.fails() || self.outcome == Outcome::Unfinished
    }

    /// Whether the test was running when its run ended.
    #[doc(hidden)]
    pub fn was_cut_off(&self) -> bool {
        self.outcome == Outcome::Unfinished && self.attempts > 0
    }

    /// Whether a later run must still have this entry. That of a file, a command or a session is gone
    /// once its fault is mended.
    #[doc(hidden)]
    pub fn is_case(&self) -> bool {
        self.is_junit_case || self.id.contains("::")
    }

    /// Whether this entry is for a problem that belongs to no test and no file, such as `(exit)`.
    #[doc(hidden)]
    pub fn is_outside_tests(&self) -> bool {
        IDS_OUTSIDE_TESTS.contains(&Self::without_number(&self.id))
    }

    /// `id` without the number that tells repeats of it apart, as in `a.py::test #2`.
    #[doc(hidden)]
    pub fn without_number(id: &str) -> &str {
        let repeat = id.rsplit_once(" #").filter(|(_, number)| number.parse::<u32>().is_ok());
        repeat.map_or(id, |(first, _)| first)
    }

    /// Every try, from the first.
    #[doc(hidden)]
    pub fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.earlier.iter().chain([&self.last])
    }

    /// Every try, from the first.
    #[doc(hidden)]
    pub fn attempts_mut(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.earlier.iter_mut().chain([&mut self.last])
    }

    /// Adds a later try. Only a pass redeems a failure: a try that is skipped or cut short does not.
    #[doc(hidden)]
    #[must_use]
    pub fn followed_by(mut self, next: Self) -> Self {
        self.attempts += next.attempts;
        let is_pass = next.outcome == Outcome::Passed && !next.skips_failure_of(&self);
        let is_inconclusive = !is_pass && !next.outcome.is_failure();
        let is_interrupted = next.outcome == Outcome::Unfinished && next.cause.is_some();
        if is_interrupted || (is_inconclusive && self.outcome.is_failure()) {
            return self;
        }
        self.quarantined = next.quarantined;
        let previous = std::mem::replace(&mut self.last, next.last);
        if previous.outcome.is_failure() {
            self.earlier.push(previous);
        }
        self.earlier.extend(next.earlier);
        self
    }

    /// The attempt that shows what is wrong: the last if it failed, else a flaky test's first.
    pub fn failure(&self) -> Option<&Attempt> {
        if self.outcome.is_failure() { Some(&self.last) } else { self.earlier.first() }
    }

    /// Sets `suspects` from the attempts.
    #[doc(hidden)]
    pub fn name_suspects(&mut self) {
        let ids: IndexSet<_> = self.state_changes().map(|change| change.test.clone()).collect();
        self.suspects = ids.into_iter().collect();
    }

    /// Each suspect with what it left changed, such as `a.py::test left changed: the variable SEED`.
    #[doc(hidden)]
    pub fn suspicions(&self) -> Vec<String> {
        let mut by_test = IndexMap::<_, IndexSet<_>>::new();
        for StateChange { test, what } in self.state_changes() {
            by_test.entry(test).or_default().insert(what.as_str());
        }
        let describe = |(test, things): (&String, IndexSet<&str>)| {
            format!("{test} left changed: {}", Vec::from_iter(things).join(", "))
        };
        by_test.into_iter().map(describe).collect()
    }

    fn state_changes(&self) -> impl Iterator<Item = &StateChange> {
        self.attempts().flat_map(|attempt| &attempt.state_changes)
    }

    /// Applies `edit` to the ids of other tests that this one names.
    #[doc(hidden)]
    pub fn edit_suspects(&mut self, edit: impl FnMut(&mut String)) {
        let attempts = self.earlier.iter_mut().chain([&mut self.last]);
        let of_changes = attempts.flat_map(|it| &mut it.state_changes).map(|it| &mut it.test);
        self.suspects.iter_mut().chain(of_changes).for_each(edit);
    }

    /// A phrase to print after the test's id, if the test is repeatedly flaky or has kept passing
    /// in quarantine.
    #[doc(hidden)]
    pub fn remark(&self) -> Option<String> {
        let Recent { runs, flaky, streak } = self.recent?;
        if self.quarantined && streak >= PASSES_TO_LEAVE_QUARANTINE {
            Some(format!("has passed its last {streak} runs, and can leave the quarantine"))
        } else if flaky > 1 {
            Some(format!("was flaky in {flaky} of its last {runs} runs"))
        } else {
            None
        }
    }

    /// Applies `edit` to every string that came from the user's tests, apart from the id.
    #[doc(hidden)]
    pub fn edit_text(&mut self, mut edit: impl FnMut(&mut String)) {
        self.rerun.iter_mut().chain(&mut self.base_message).for_each(&mut edit);
        for attempt in self.attempts_mut() {
            let texts = [&mut attempt.message, &mut attempt.traceback, &mut attempt.output];
            texts.into_iter().flatten().for_each(&mut edit);
            let changes = attempt.state_changes.iter_mut().map(|change| &mut change.what);
            let others = attempt.shared_cause.iter_mut().chain(&mut attempt.other_errors);
            others.chain(changes).for_each(&mut edit);
            for (name, value) in &mut attempt.properties {
                edit(name);
                edit(value);
            }
        }
    }
}

/// Gives direct access to the last attempt's fields, which `results.json` also puts on the test.
impl std::ops::Deref for Test {
    type Target = Attempt;

    fn deref(&self) -> &Attempt {
        &self.last
    }
}

/// How a failed test fared on the base commit. The order is that of the attention they deserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OnBase {
    /// It passed there.
    Passes,
    /// It failed there in another way.
    Differs,
    /// It failed there in the same way.
    Fails,
}

impl OnBase {
    /// The words that reports put beside the test.
    #[doc(hidden)]
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Passes => "new: passed on the base",
            Self::Differs => "fails differently on the base",
            Self::Fails => "also fails on the base",
        }
    }
}

/// Something that a test left changed in its process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StateChange {
    /// That test's id.
    pub test: String,
    /// What it changed, in words.
    pub what: String,
}

/// The subtests of one attempt that did not pass, each as a checksum of its name.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subtests {
    failed: Vec<u32>,
    /// The attempt's outcome does not show these. They include the xfailed ones.
    skipped: Vec<u32>,
}

/// The run in which a reused test has passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reused {
    /// That run's [`attempt`](crate::Results::attempt).
    pub attempt: Option<u32>,
    /// That run's [`started`](crate::Results::started).
    pub started: Option<f64>,
}

/// Counts over a test's latest runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recent {
    /// The number of runs on record.
    pub runs: u32,
    /// The number of those runs in which the test passed only on a retry.
    pub flaky: u32,
    /// The number of latest runs in a row in which the test passed at the first attempt.
    pub streak: u32,
}

/// One try at a test: set-up, call and teardown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// The worst outcome among set-up, call and teardown.
    pub outcome: Outcome,
    /// What ended the attempt, if not the test's own code.
    pub cause: Option<Cause>,
    /// Seconds from the start of the suite.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "rounded")]
    pub start: Option<f64>,
    /// How long the attempt took, in seconds.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
    /// The error, or the reason for a skip.
    pub message: Option<String>,
    /// The number of the worker that ran it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<usize>,
    /// pytest's traceback, or the Python stacks at a timeout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceback: Option<String>,
    /// What a failed attempt printed and logged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The file in which the attempt failed, relative to the project's root if it is inside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    /// The line of that file, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// What failed in this attempt, if other tests may be behind it, as with the teardown of a fixture
    /// that they share. Neither a retry nor the quarantine excuses such a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_cause: Option<String>,
    /// The first lines of its further errors: the causes of `message`, and those of subtests and teardown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_errors: Vec<String>,
    /// The project's calls that led to `file` and `line`, until `signature` has been made from them.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<(PathBuf, u32)>,
    /// For a failed attempt, a digest of how it failed, which stays the same when its lines move.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// For a failed attempt, what earlier tests had left changed in its process.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state_changes: Vec<StateChange>,
    /// What the test gave to `record_property`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<(String, String)>,
    /// The subtests that did not pass, if there are any.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subtests: Option<Box<Subtests>>,
    /// A digest of the test's parameters, if its id may only number them.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<String>,
    /// In a measured suite, whether the saved coverage data may lack the attempt's lines.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsaved: bool,
}

impl Attempt {
    /// An attempt with nothing but an outcome.
    pub fn new(outcome: Outcome) -> Self {
        Self { outcome, ..Self::default() }
    }

    /// Whether this attempt has skipped or xfailed a subtest, which its outcome does not show.
    #[doc(hidden)]
    pub fn has_skipped_subtest(&self) -> bool {
        self.subtests.as_ref().is_some_and(|subtests| !subtests.skipped.is_empty())
    }

    /// Whether this attempt has skipped a subtest that failed in `earlier`, and so cannot redeem that.
    #[doc(hidden)]
    pub fn skips_failure_of(&self, earlier: &Self) -> bool {
        let both = self.subtests.as_ref().zip(earlier.subtests.as_ref());
        both.is_some_and(|(now, then)| then.failed.iter().any(|name| now.skipped.contains(name)))
    }

    /// The traceback and then the output, as they are shown to people.
    #[doc(hidden)]
    pub fn details(&self) -> String {
        let parts = [self.traceback.as_ref().or(self.message.as_ref()), self.output.as_ref()];
        parts.into_iter().flatten().map(|part| part.trim_end()).collect::<Vec<_>>().join("\n")
    }
}
