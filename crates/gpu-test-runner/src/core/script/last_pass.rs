//! Runs a file again with all GPUs if it has skipped tests under a lease, which may be the reason.

use std::collections::HashSet;

use gpu_test_report::{Outcome, Test};

/// A test's call, and its id.
type Name = (usize, String);

/// Follows one try of a file, from its run under a lease to that with all GPUs.
#[derive(Default)]
pub(super) struct LastPass {
    /// Whether the current run's lease hides some of the suite's GPUs.
    pub(super) is_narrowed: bool,
    /// Whether tests are left out, whose skips might have called for all GPUs.
    pub(super) is_selection: bool,
    /// The results under the lease that may differ with all GPUs, each with its call.
    in_doubt: Vec<(usize, Test)>,
    /// The tests that have their result from under the lease.
    done: HashSet<Name>,
}

impl LastPass {
    /// Returns the result, unless it has to wait, or only repeats one that has counted.
    pub(super) fn filter(&mut self, call: usize, result: Test) -> Option<Test> {
        let name = (call, result.id.clone());
        if !self.is_narrowed {
            self.in_doubt.retain(|(other, test)| (*other, &test.id) != (call, &result.id));
            return (result.outcome.is_failure() || !self.done.contains(&name)).then_some(result);
        }
        let is_pass = result.outcome == Outcome::Passed;
        if calls_for_all_gpus(&result) || (is_pass && may_be_numbered(&result.id)) {
            self.in_doubt.push((call, result));
            return None;
        }
        self.done.insert(name);
        Some(result)
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_narrowed
            && self.in_doubt.iter().any(|(_, test)| self.is_selection || calls_for_all_gpus(test))
    }

    /// Whether unittest may leave the test out. It cannot tell one id's calls apart.
    pub(super) fn is_done(&self, id: &str) -> bool {
        self.in_doubt.iter().all(|(_, test)| test.id != id)
    }

    /// Takes note that the file has come to none of its tests under the lease.
    pub(super) fn doubt_file(&mut self, id: &str) {
        if !self.is_due() {
            self.in_doubt.push((0, Test::new(id, Outcome::Skipped)));
        }
    }

    /// Call this once the run with all GPUs has ended. That has reported a file's skip anew if it stands.
    pub(super) fn forget_skipped_files(&mut self) {
        self.in_doubt.retain(|(_, test)| test.is_case());
    }

    /// Takes the results that no later one has replaced.
    pub(super) fn take_in_doubt(&mut self) -> Vec<(usize, Test)> {
        std::mem::take(&mut self.in_doubt)
    }
}

fn calls_for_all_gpus(result: &Test) -> bool {
    match result.outcome {
        Outcome::Skipped | Outcome::Xfailed | Outcome::Xpassed => true,
        Outcome::Passed => result.has_skipped_subtest(),
        _ => false,
    }
}

/// With more GPUs, a generated name such as `test_0` or `test_d1_cuda` may stand for other parameters.
fn may_be_numbered(id: &str) -> bool {
    let names = id.split_once("::").map_or("", |(_, names)| names);
    names.split(['_', ':', ']']).any(|part| part.ends_with(|it: char| it.is_ascii_digit()))
}
