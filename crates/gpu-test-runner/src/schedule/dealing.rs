//! Which tests each worker gets.
//!
//! Workers that share a pool claim a file at a time, which keeps its fixtures and its order. When
//! no file is left, a worker takes the back half of the largest claim.

use std::collections::VecDeque;

use super::ledger::TestId;
use super::state::{Phase, Pool, PoolId, Scope, Worker};
use super::{Command, Schedule, WorkerId};
use crate::Isolation;
use crate::protocol::worker::Order;

/// A worker with a pool to itself asks once for this many tests.
const BATCH: usize = 256;

impl Schedule {
    /// Answers a worker that is ready.
    pub(super) fn deal(&mut self, id: WorkerId) {
        let order = self.next_order(id);
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.fed = true;
        let phase = match &order {
            Order::Run { tests, next } => {
                worker.promised = tests.len() + usize::from(next.is_some());
                Phase::Testing
            }
            Order::Stop { was_only_worker: sole } => {
                self.coverage_is_due &= !sole;
                Phase::Exiting
            }
        };
        self.enter(id, phase, self.options.timeout);
        self.commands.push(Command::Order(id, order));
    }

    fn next_order(&mut self, id: WorkerId) -> Order {
        self.strand_the_too_big(self.workers[&id].pool);
        let worker = &self.workers[&id];
        let is_fit = worker.in_doubt.is_none() && !self.cards.spoils(&worker.lease);
        let (pool, was_fed) = (worker.pool, worker.fed);
        // A worker with no test reserved has torn down its session's fixtures.
        let may_run = self.stop.is_none()
            && !self.is_paused(pool)
            && (!was_fed || worker.promised > 0)
            && is_fit
            && !self.is_in_the_way(pool);
        let mut claim = self.replace_claim(id, VecDeque::new());
        let (count, reserve) = if !may_run {
            (0, false)
        } else if self.one_test_each(pool) {
            claim.extend(self.pools[pool].queue.pop_front());
            (1, false)
        } else if !self.is_shared(pool) {
            claim.append(&mut self.pools[pool].queue);
            (BATCH, true)
        } else {
            while claim.len() < 2 && self.claim_more(pool, &mut claim) {}
            // Reserving one of the last tests could leave a worker that is still starting with none.
            let others = self.hungry(pool) - usize::from(!was_fed);
            let is_bound = claim.len() > 1 && self.ledger.same_group(claim[0], claim[1]);
            (1, is_bound || others == 0 || self.spare(pool) + claim.len() > others + 1)
        };

        let count = count.min(claim.len());
        if !reserve {
            self.give_back(pool, claim.split_off(count));
        }
        let name = |test: &TestId| self.ledger.id(*test).to_owned();
        let tests: Vec<_> = claim.iter().take(count).map(name).collect();
        let next = claim.get(count).map(name);
        self.replace_claim(id, claim);
        if !tests.is_empty() {
            return Order::Run { tests, next };
        }
        let nothing_follows =
            self.stop.is_some() || self.open.iter().all(|&pool| !self.has_work(pool));
        Order::Stop { was_only_worker: self.spawned == 1 && nothing_follows }
    }

    fn replace_claim(&mut self, id: WorkerId, claim: VecDeque<TestId>) -> VecDeque<TestId> {
        let worker = self.workers.get_mut(&id);
        worker.map(|worker| std::mem::replace(&mut worker.claim, claim)).unwrap_or_default()
    }

    pub(super) fn give_back(&mut self, pool: PoolId, tests: VecDeque<TestId>) {
        for test in tests.into_iter().rev() {
            self.pools[pool].queue.push_front(test);
        }
    }

    /// Adds the pool's next file to `claim`, or else part of another worker's claim.
    fn claim_more(&mut self, pool: PoolId, claim: &mut VecDeque<TestId>) -> bool {
        let (queue, ledger) = (&mut self.pools[pool].queue, &self.ledger);
        if let Some(mut last) = queue.pop_front() {
            claim.push_back(last);
            while let Some(test) = queue.pop_front_if(|&mut test| {
                ledger.same_file(last, test) || ledger.same_group(last, test)
            }) {
                claim.push_back(test);
                last = test;
            }
            return true;
        }
        let cuts = self.workers.iter().filter(|(_, worker)| worker.pool == pool);
        let cuts =
            cuts.filter_map(|(&id, worker)| Some((id, self.cut(worker)?, worker.claim.len())));
        let Some((id, cut, _)) = cuts.max_by_key(|(_, cut, length)| length - cut) else {
            return false;
        };
        claim.extend(
            self.workers.get_mut(&id).into_iter().flat_map(|victim| victim.claim.drain(cut..)),
        );
        true
    }

    /// Where a claim can be cut in two, as near its middle as promises and groups allow.
    fn cut(&self, worker: &Worker) -> Option<usize> {
        let (claim, kept) = (&worker.claim, worker.promised.max(1));
        // A claim that is about to return to the queue is sifted there.
        if self.cards.spoils(&worker.lease)
            || claim.len() <= kept
            || self.ledger.same_group(claim[kept - 1], *claim.back()?)
        {
            return None;
        }
        let middle = kept.midpoint(claim.len());
        let mut places = (middle..claim.len()).chain((kept..middle).rev());
        places.find(|&place| !self.ledger.same_group(claim[place - 1], claim[place]))
    }

    pub(super) fn has_work(&self, pool: PoolId) -> bool {
        let Pool { known, queue, abandoned, .. } = &self.pools[pool];
        !abandoned && (!known || !queue.is_empty())
    }

    /// Whether the failures that await a retry could end the run. If so, the retries go first.
    pub(super) fn is_paused(&self, pool: PoolId) -> bool {
        let at_stake = self.ledger.failures() + self.ledger.retrying();
        !self.pools[pool].is_retry && self.max_failures().is_some_and(|most| at_stake >= most)
    }

    pub(super) fn is_shared(&self, pool: PoolId) -> bool {
        self.pools[pool].scope == Scope::All && self.seats() > 1
    }

    pub(super) fn one_test_each(&self, pool: PoolId) -> bool {
        self.pools[pool].is_retry || self.options.isolation == Isolation::Test
    }

    pub(super) fn members(&self, pool: PoolId) -> impl Iterator<Item = &Worker> {
        self.workers.values().filter(move |worker| worker.pool == pool)
    }

    /// How many of the pool's workers have yet to get a test.
    pub(super) fn hungry(&self, pool: PoolId) -> usize {
        self.members(pool).filter(|worker| !worker.fed).count()
    }

    /// How many tests a new worker could be given.
    pub(super) fn spare(&self, pool: PoolId) -> usize {
        let takeable =
            self.members(pool).filter_map(|worker| Some(worker.claim.len() - self.cut(worker)?));
        self.pools[pool].queue.len() + takeable.sum::<usize>()
    }
}
