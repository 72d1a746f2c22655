//! Makes sure that a test is skipped for the sake of another only if that one has really not passed.
//!
//! A plugin skips a test unless those that it depends on have passed in the same process. But one of
//! them may have passed on a retry, or in another process. So such a skip is held back until all else
//! has run. If one of them may then have passed, the test runs again in a new process, after them.

use std::collections::{HashMap, VecDeque};

use gpu_test_report::{Outcome, Test};

use super::pools::PendingTest;
use crate::protocol::{Failures, Unmet};

/// A test that was skipped or xfailed while these tests had not passed in its process.
struct HeldSkip {
    test: PendingTest,
    result: Test,
    unmet: Vec<Unmet>,
}

pub(super) enum Resolution {
    Final(PendingTest, Box<Test>),
    RunAgain(PendingTest),
}

#[derive(Default)]
pub(super) struct Prerequisites {
    pub(super) failures: Failures,
    /// Of the tests that pass, only those in a chain are kept.
    has_passed: HashMap<String, bool>,
    held: VecDeque<HeldSkip>,
}

impl Prerequisites {
    pub(super) fn hold(&mut self, test: PendingTest, result: Test, unmet: Vec<Unmet>) {
        self.held.push_back(HeldSkip { test, result, unmet });
    }

    /// Takes note of a test's final result.
    pub(super) fn note(&mut self, test: &PendingTest, result: &Test, is_quarantined: bool) {
        let has_passed = matches!(result.outcome, Outcome::Passed | Outcome::Xpassed);
        if has_passed {
            self.failures.fatal.retain(|id| *id != result.id);
        }
        if !has_passed || test.chain.is_some() {
            self.has_passed.insert(result.id.clone(), has_passed);
        }
        // A failure in quarantine may be due to a lease, and must not keep another test from running.
        let fails_run = result.outcome == Outcome::Failed && !is_quarantined;
        if fails_run && test.chain.is_some() && !test.needs_whole_file {
            self.failures.failed.push(result.id.clone());
        }
    }

    /// Decides on the oldest held skip. Call this once every other test has its result.
    pub(super) fn resolve(&mut self) -> Option<Resolution> {
        let HeldSkip { mut test, mut result, unmet } = self.held.pop_front()?;
        // Some prerequisites are only guessed, so one that has not passed need not be the skip's cause.
        // One that has no result here may belong to another shard.
        let may_have_passed =
            |it: &Unmet| self.has_passed.get(&it.id).copied().unwrap_or(!it.is_skipped_by_mark);
        let mut unmet: Vec<_> = unmet.into_iter().filter(may_have_passed).map(|it| it.id).collect();
        if unmet.is_empty() {
            return Some(Resolution::Final(test, result.into()));
        }
        let names = unmet.join(", ");
        unmet.retain(|id| !test.prerequisites.contains(id));
        if !unmet.is_empty() {
            test.prerequisites.append(&mut unmet);
            return Some(Resolution::RunAgain(test));
        }
        result.last.outcome = Outcome::Error;
        result.last.message = Some(format!(
            "this test never ran: it depends on {names}, which did not pass when run again for it \
             in the same process"
        ));
        Some(Resolution::Final(test, result.into()))
    }
}
