//! Runs a file again with all GPUs if it has skipped tests under a lease, which may be the reason.

use std::collections::HashSet;

use gpu_test_report::{Outcome, Test};

/// Follows one try of a file, from its run under a lease to that with all GPUs.
#[derive(Default)]
pub(super) struct LastPass {
    /// Whether the current run's lease hides some of the suite's GPUs.
    pub(super) is_narrowed: bool,
    /// The skips under the lease, each with its call.
    skips: Vec<(usize, Test)>,
    /// The ids of the tests that have their result from under the lease.
    done: HashSet<String>,
}

impl LastPass {
    /// Returns the result, unless it is a skip that has to wait, or only repeats one that has counted.
    pub(super) fn filter(&mut self, call: usize, result: Test) -> Option<Test> {
        if !self.is_narrowed {
            self.skips.retain(|(_, skip)| skip.id != result.id);
            return (result.outcome.is_failure() || !self.done.contains(&result.id))
                .then_some(result);
        }
        if result.outcome == Outcome::Skipped {
            self.skips.push((call, result));
            return None;
        }
        self.done.insert(result.id.clone());
        Some(result)
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_narrowed && !self.skips.is_empty()
    }

    pub(super) fn is_done(&self, id: &str) -> bool {
        self.done.contains(id)
    }

    /// Takes the skips that no other result has replaced.
    pub(super) fn take_skips(&mut self) -> Vec<(usize, Test)> {
        std::mem::take(&mut self.skips)
    }
}
