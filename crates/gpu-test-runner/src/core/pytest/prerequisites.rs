//! Makes sure that a test is skipped for the sake of another only if that one has really not passed.
//!
//! A plugin skips a test unless those that it depends on have passed in the same process. But one of
//! them may have passed on a retry, or in another process. So such a skip is held back until all else
//! has run. If one of them may then have passed, the test runs again in a new process, after them.

use std::collections::{HashSet, VecDeque};

use gpu_test_report::{Outcome, Test};

use super::pools::PendingTest;
use crate::protocol::Failures;

/// A test that was skipped or xfailed while these tests had not passed in its process.
struct HeldSkip {
    test: PendingTest,
    result: Test,
    unmet: Vec<String>,
}

pub(super) enum Resolution {
    Final(PendingTest, Box<Test>),
    RunAgain(PendingTest),
}

#[derive(Default)]
pub(super) struct Prerequisites {
    pub(super) failures: Failures,
    not_passed: HashSet<String>,
    held: VecDeque<HeldSkip>,
}

impl Prerequisites {
    pub(super) fn hold(&mut self, test: PendingTest, result: Test, unmet: Vec<String>) {
        self.held.push_back(HeldSkip { test, result, unmet });
    }

    /// Takes note of a test's final result.
    pub(super) fn note(&mut self, test: &PendingTest, result: &Test, is_quarantined: bool) {
        if matches!(result.outcome, Outcome::Passed | Outcome::Xpassed) {
            self.failures.fatal.retain(|id| *id != result.id);
        } else {
            self.not_passed.insert(result.id.clone());
        }
        // A failure in quarantine may be due to a lease, and must not keep another test from running.
        let fails_run = result.outcome == Outcome::Failed && !is_quarantined;
        if fails_run && test.chain.is_some() && !test.needs_whole_file {
            self.failures.failed.push(result.id.clone());
        }
    }

    /// Decides on the oldest held skip. Call this once every other test has its result.
    pub(super) fn resolve(&mut self) -> Option<Resolution> {
        let HeldSkip { mut test, mut result, mut unmet } = self.held.pop_front()?;
        let has_cause = unmet.iter().any(|id| self.not_passed.contains(id));
        let names = unmet.join(", ");
        // Some prerequisites are only guessed, so one that has not passed need not be the cause.
        unmet.retain(|id| !self.not_passed.contains(id) && !test.prerequisites.contains(id));
        if !unmet.is_empty() {
            test.prerequisites.append(&mut unmet);
            return Some(Resolution::RunAgain(test));
        }
        if has_cause {
            return Some(Resolution::Final(test, result.into()));
        }
        result.last.outcome = Outcome::Error;
        result.last.message = Some(format!(
            "this test never ran: it depends on {names}, which did not pass when run again for it \
             in the same process"
        ));
        Some(Resolution::Final(test, result.into()))
    }
}
