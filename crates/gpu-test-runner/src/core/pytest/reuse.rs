//! Takes an earlier run's passes in place of running their tests.
//!
//! A test may need what an earlier test of its file has left behind. So if such a one was reused, and
//! the test then fares worse than is known of it, that result does not count. The test runs again once
//! all else has, in a process that first runs the earlier tests of the file. If it passes then, it is
//! flaky, since nothing shows that those tests were what it lacked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpu_test_report::{Attempt, Outcome, Test};

use super::PytestCore;
use super::pools::PendingTest;
use crate::Event;
use crate::protocol::{CollectedTest, Command, PytestConfig};

#[derive(Default)]
pub(super) struct Reuse {
    earlier: BTreeMap<String, Test>,
    /// Whether any test may be reused, so that each worker runs only a part of what it collects.
    pub(super) is_on: bool,
    /// The ids of the tests that come after a reused one in their file.
    after_reused: HashSet<String>,
    /// The tests whose result does not count, by file.
    in_doubt: BTreeMap<Arc<Path>, Vec<PendingTest>>,
    /// How those tests have failed, by id.
    doubted_failures: HashMap<String, Attempt>,
}

impl Reuse {
    pub(super) fn new(earlier: BTreeMap<String, Test>) -> Self {
        let is_on = earlier.values().any(|test| test.reused.is_some());
        Self { earlier, is_on, ..Self::default() }
    }

    /// Reuses nothing if a plugin adds up what all tests have done. Returns a warning if so.
    pub(super) fn heed(&mut self, config: &PytestConfig) -> Option<Event> {
        let why = if config.has_pytest_cov {
            "pytest-cov would lack their lines; gpu-test's own `coverage` keeps them"
        } else if config.may_judge_session {
            "a conftest or `--fail-on-flaky` may judge the session by what they have done"
        } else {
            return None;
        };
        self.give_up(why)
    }

    /// Returns a warning, unless there was nothing left to reuse.
    pub(super) fn give_up(&mut self, why: &str) -> Option<Event> {
        let had_any = !std::mem::take(&mut self.earlier).is_empty() && self.is_on;
        had_any.then(|| Event::Warning(format!("no passes are reused after all, since {why}")))
    }

    /// Returns the test unless its result does not count.
    pub(super) fn unless_in_doubt(
        &mut self,
        test: PendingTest,
        result: &mut Test,
    ) -> Option<PendingTest> {
        if let Some(failure) = self.doubted_failures.remove(&test.id)
            && result.outcome == Outcome::Passed
        {
            result.attempts += 1;
            result.earlier.insert(0, failure);
        }
        let is_as_before =
            |before: &Test| (before.outcome, &before.message) == (result.outcome, &result.message);
        let stands = !(result.outcome.is_failure() || result.outcome == Outcome::Skipped)
            || !self.after_reused.remove(&test.id)
            || self.earlier.get(&test.id).is_some_and(is_as_before);
        if stands {
            return Some(test);
        }
        if result.outcome.is_failure() {
            self.doubted_failures.insert(test.id.clone(), result.last.clone());
        }
        self.in_doubt.entry(test.file.clone()).or_default().push(test);
        None
    }

    /// Takes the tests of one file that have to run again, in their order.
    pub(super) fn take_in_doubt(&mut self) -> Option<Vec<PendingTest>> {
        let (_, mut tests) = self.in_doubt.pop_first()?;
        tests.sort_by_key(|test| test.key);
        Some(tests)
    }
}

impl PytestCore {
    /// Reports those of `tests` that are reused, and leaves the others.
    pub(super) fn report_reused(&mut self, files: &[PathBuf], tests: &mut Vec<CollectedTest>) {
        let mut files_with_reuse = HashSet::new();
        for test in std::mem::take(tests) {
            let is_its_pass = |it: &&Test| it.reused.is_some() && it.parameters == test.parameters;
            let earlier = self.reuse.earlier.get(&test.id).filter(is_its_pass);
            if let Some(result) = earlier.cloned() {
                files_with_reuse.insert(test.file);
                self.hosting.on_result(&result, None);
                let file = Some(files[test.file].clone());
                self.commands.push(Command::Report { test: result.into(), file });
                continue;
            }
            if files_with_reuse.contains(&test.file) {
                self.reuse.after_reused.insert(test.id.clone());
            }
            tests.push(test);
        }
    }
}
