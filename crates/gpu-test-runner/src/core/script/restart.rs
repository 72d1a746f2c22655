//! Starts a unittest file again after it has died, with the tests that have not run.

use gpu_test_report::{Outcome, Test};

/// Follows one try of a file through its runs.
#[derive(Default)]
pub(super) struct Restart {
    /// The ids of the tests that have their result.
    pub(super) done: Vec<String>,
    /// How many runs have ended.
    pub(super) count: u32,
    /// The tests that the latest run did not come to, each with its call.
    left: Vec<(usize, Test)>,
    has_begun_a_test: bool,
}

impl Restart {
    /// Returns the result, unless it is that of a test which a restart may yet run.
    pub(super) fn filter(&mut self, call: usize, result: Test) -> Option<Test> {
        if result.outcome == Outcome::Unfinished && result.attempts == 0 {
            self.left.push((call, result));
            return None;
        }
        self.has_begun_a_test |= result.id.contains("::");
        self.done.push(result.id.clone());
        Some(result)
    }

    /// Takes the results of the tests that are not going to run. If the run began no test, it died in
    /// the set-up of the first one's class, as the next run would.
    pub(super) fn give_up(&mut self, may_restart: bool) -> Vec<(usize, Test)> {
        let class = |test: &Test| test.id.rsplit_once("::").map(|(class, _)| class.to_owned());
        let broken = self.left.first().filter(|_| !self.has_begun_a_test).map(|(_, it)| class(it));
        let is_lost = |(_, test): &mut (usize, Test)| !may_restart || Some(class(test)) == broken;
        let lost: Vec<_> = self.left.extract_if(.., is_lost).collect();
        self.done.extend(lost.iter().map(|(_, test)| test.id.clone()));
        lost
    }

    /// Returns whether any test is left for another run, and if so prepares for that.
    pub(super) fn begin_next_run(&mut self) -> bool {
        self.count += 1;
        self.has_begun_a_test = false;
        !std::mem::take(&mut self.left).is_empty()
    }
}
