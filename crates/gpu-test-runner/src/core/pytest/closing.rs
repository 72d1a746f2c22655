//! Ends a suite once no worker is left, so that no session and no test is unaccounted for.

use gpu_test_report::Test;

use super::pools::PoolId;
use super::sharding::Uncollected;
use super::starting::Purpose;
use super::{NO_WORKER, PytestCore};
use crate::core::results;
use crate::core::stop::explain_unfinished;
use crate::protocol::Scope;

impl PytestCore {
    /// The pool for a worker that runs no test, if the verdict still needs a session's exit status.
    fn pool_to_end(&mut self) -> Option<PoolId> {
        let is_whole = self.stop.is_none() && !self.gpus.pool.ran_out && self.pools.is_idle();
        let may_pass = is_whole && self.results.is_green();
        // A crash may be excused, but whether the session would have failed is then still unknown.
        if may_pass && let Some(pool) = self.pools.without_exit_status().next() {
            return Some(pool);
        }
        // Only a session that has collected everything shows whether having no tests is a failure.
        if may_pass && self.counts.tests_collected == 0 && self.allows_no_tests.is_none() {
            self.allows_no_tests = Some(false);
            return Some(self.pools.add_empty(Scope::All));
        }
        None
    }

    /// With no worker left: ends the sessions that are owed, closes whatever has no result, and then
    /// has a host show all results.
    pub(super) fn finish(&mut self) {
        let pool = self.pool_to_end().or_else(|| {
            self.close_waiting();
            self.pool_to_replay()
        });
        if let Some(pool) = pool {
            self.start_worker(pool, self.gpus.pool.view_of_all(), Purpose::Ending);
        } else if self.hosting.has_controller() {
            self.conclude_controller();
        } else {
            self.advise_marks();
            self.is_over = true;
        }
    }

    /// Gives a result to each test and file that still waits, once no more will be run.
    pub(super) fn close_waiting(&mut self) {
        self.sharding.give_up_division();
        self.on_divided(Vec::new());
        for id in self.pools.ids() {
            let pool = self.pools.get_mut(id);
            let lacks_gpus = pool.has_work() && self.gpus.pool.cost(pool.resources).is_none();
            // A pool that no worker has collected has no test to carry the reason.
            self.gpus.pool.ran_out |= lacks_gpus && self.stop.is_none();
            let uncollected = pool.uncollected_location().filter(|_| !pool.is_abandoned).cloned();
            pool.is_abandoned |= pool.has_work();
            let queue = std::mem::take(&mut pool.queue);
            if let Some(location) = uncollected {
                let result = self.unfinished(&location.id, lacks_gpus);
                self.report_uncollected(Uncollected { result, file: None });
            }
            for test in queue {
                let result = self.unfinished(&test.id, lacks_gpus);
                self.settle(test, result);
            }
        }
    }

    /// The result of a test or a file that is still waiting as the suite ends.
    fn unfinished(&mut self, id: &str, lacks_gpus: bool) -> Test {
        if lacks_gpus && self.stop.is_none() {
            return self.gpus.pool.no_gpu_left(id);
        }
        let mut result = results::not_started(id);
        explain_unfinished(&mut result, self.stop.as_ref(), NO_WORKER);
        result
    }
}
