//! Which tests each worker gets.
//!
//! Workers that share a pool claim a file at a time, which keeps the file's fixtures and its order.
//! When no file is left, a worker steals the back half of the largest claim.

use std::collections::VecDeque;
use std::sync::Arc;

use super::pools::{DispatchMode, PendingTest, PoolId, Pools};

/// A worker with a pool to itself gets this many tests in one instruction.
const BATCH: usize = 256;

/// The tests of one instruction, and the one that is reserved to follow them.
pub(super) struct Batch {
    pub(super) tests: Vec<String>,
    pub(super) next: Option<String>,
}

/// The tests that are set aside for one worker.
#[derive(Default)]
pub(super) struct Claim {
    /// A claim on a sick GPU is not stolen from: its tests are requeued, and filtered in the queue.
    pub(super) has_sick_gpu: bool,
    tests: VecDeque<PendingTest>,
    /// How many of `tests` the worker has been told of, and only later ones may be stolen. `None`
    /// until the worker's first instruction.
    promised: Option<usize>,
    /// Whether the worker has deselected all other tests, so that those queued later are not for it.
    is_selection: bool,
}

impl Claim {
    /// Whether the worker has yet to get its first instruction.
    pub(super) fn is_waiting(&self) -> bool {
        self.promised.is_none()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// The ids of the tests that a worker which has yet to begin is going to be given, as far as that
    /// can be known.
    pub(super) fn selection(&mut self, pool: PoolId, pools: &mut Pools) -> Vec<String> {
        match pools.dispatch_mode(pool) {
            DispatchMode::OneTest => self.claim_chain(&mut pools.get_mut(pool).queue),
            DispatchMode::Whole => self.tests.append(&mut pools.get_mut(pool).queue),
            DispatchMode::Shared if pools.get(pool).is_collected => {
                return pools.shared_ids.clone();
            }
            // Its collectors have died, though one that is still starting may yet report.
            DispatchMode::Shared => {}
        }
        self.is_selection = true;
        self.tests.iter().map(|test| test.id.clone()).collect()
    }

    /// How many of the tests another worker could take.
    pub(super) fn stealable(&self) -> usize {
        self.steal_point().map_or(0, |point| self.tests.len() - point)
    }

    /// The id of the test that the worker has been told to start next.
    pub(super) fn next_id(&self) -> Option<&str> {
        self.tests.front().filter(|_| self.promised > Some(0)).map(|test| test.id.as_str())
    }

    /// Takes the test that the worker has just started.
    pub(super) fn start_next(&mut self) -> Option<PendingTest> {
        self.promised = Some(self.promised?.saturating_sub(1));
        self.tests.pop_front()
    }

    /// Returns all but the first `kept` tests to their pool, in order.
    fn give_back(&mut self, kept: usize, pools: &mut Pools) {
        for test in self.tests.drain(kept..).rev() {
            pools.give_back(test);
        }
    }

    /// The next tests for a worker that is ready, or `None` if there are none for it. `others` are
    /// the claims of the pool's other workers, and `unstarted` workers are about to join them.
    pub(super) fn next_batch(
        &mut self,
        pool: PoolId,
        pools: &mut Pools,
        mut others: Vec<&mut Self>,
        unstarted: usize,
    ) -> Option<Batch> {
        let dispatch_mode = pools.dispatch_mode(pool);
        let queue = &mut pools.get_mut(pool).queue;
        let (count, reserves_next) = match dispatch_mode {
            // A worker with no test reserved has torn down its session's fixtures.
            _ if self.promised == Some(0) => return None,
            _ if self.is_selection && self.tests.is_empty() => return None,
            DispatchMode::OneTest => {
                if self.tests.is_empty() {
                    self.claim_chain(queue);
                }
                (self.tests.len(), false)
            }
            DispatchMode::Whole => {
                if !self.is_selection {
                    self.tests.append(queue);
                }
                (BATCH, true)
            }
            DispatchMode::Shared => {
                while self.tests.len() < 2 && self.claim_more(queue, &mut others) {}
                // Reserving one of the last tests could leave a worker that is starting with none.
                let waiting = unstarted + others.iter().filter(|other| other.is_waiting()).count();
                let stealable: usize = others.iter().map(|other| other.stealable()).sum();
                let is_plenty = queue.len() + stealable + self.tests.len() > waiting + 1;
                let is_group = self.tests.len() > 1 && self.tests[0].group == self.tests[1].group;
                (1, waiting == 0 || is_plenty || is_group)
            }
        };
        let tests: Vec<_> = self.tests.iter().take(count).map(|test| test.id.clone()).collect();
        if !reserves_next {
            self.give_back(tests.len(), pools);
        }
        let next = self.tests.get(tests.len()).map(|test| test.id.clone());
        self.promised = Some(tests.len() + usize::from(next.is_some()));
        if tests.is_empty() { None } else { Some(Batch { tests, next }) }
    }

    /// Gives up the claim of a worker that is told to stop, or that is gone.
    pub(super) fn close(&mut self, pools: &mut Pools) {
        self.give_back(0, pools);
        self.promised = Some(0);
    }

    /// Claims the queue's next test, and those that are in one chain with it.
    fn claim_chain(&mut self, queue: &mut VecDeque<PendingTest>) {
        let chain = queue.front().and_then(|test| test.chain);
        if chain.is_some() {
            (self.tests, *queue) = queue.drain(..).partition(|test| test.chain == chain);
        } else {
            self.tests.extend(queue.pop_front());
        }
    }

    /// Claims the queue's next file, or else part of another claim. Returns `false` if it cannot.
    fn claim_more(&mut self, queue: &mut VecDeque<PendingTest>, others: &mut [&mut Self]) -> bool {
        if !queue.is_empty() {
            let mut pairs = queue.iter().zip(queue.iter().skip(1));
            let end = pairs.position(|(a, b)| !Arc::ptr_eq(&a.file, &b.file) && a.group != b.group);
            self.tests.extend(queue.drain(..=end.unwrap_or(queue.len() - 1)));
            return true;
        }
        let largest = others.iter_mut().max_by_key(|other| other.stealable());
        let Some(largest) = largest.filter(|other| other.stealable() > 0) else { return false };
        self.tests.extend(largest.tests.drain(largest.tests.len() - largest.stealable()..));
        true
    }

    /// Where a steal would cut the claim: as near its middle as promises and groups allow.
    fn steal_point(&self) -> Option<usize> {
        let tests = &self.tests;
        let kept = self.promised?.max(1);
        if self.has_sick_gpu || tests.get(kept - 1)?.group == tests.back()?.group {
            return None;
        }
        let middle = kept.midpoint(tests.len());
        let mut points = (middle..tests.len()).chain((kept..middle).rev());
        points.find(|&point| tests[point - 1].group != tests[point].group)
    }
}
