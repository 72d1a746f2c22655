//! Which workers to start, and which tests each one gets.
//!
//! Workers that share a pool claim a file at a time, which keeps its fixtures and its order. When
//! no file is left, a worker takes the back half of the largest claim.

use std::collections::VecDeque;

use super::ledger::TestId;
use super::state::{Phase, Pool, PoolId, Scope, Stop, Worker};
use super::{Command, Schedule, Spawn, WorkerId};
use crate::Isolation;
use crate::protocol::Order;

/// A worker with a pool to itself asks once for this many tests.
const BATCH: usize = 256;

impl Schedule {
    pub(super) fn fill_seats(&mut self) {
        let mut position = 0;
        while self.stop.is_none() && self.workers.len() < self.seats() {
            let Some(&pool) = self.open.get(position) else { return };
            if self.wants_worker(pool) {
                if self.restarts > self.max_restarts() {
                    self.stop = Some(Stop::Restarts(self.max_restarts()));
                    return;
                }
                self.spawn(pool);
            } else if self.is_drained(pool) {
                self.open.remove(position);
            } else {
                position += 1;
            }
        }
    }

    pub(super) fn spawn(&mut self, pool: PoolId) {
        let id = self.spawned;
        let is_free = |seat: &usize| self.workers.values().all(|worker| worker.seat != *seat);
        let seat = (0..self.workers.len()).find(is_free).unwrap_or(self.workers.len());
        let Pool { scope, skip, known, cold, .. } = &self.pools[pool];
        let pioneer = self.workers.values().any(|worker| !worker.fed);
        self.commands.push(Command::Spawn(Spawn {
            id,
            seat,
            scope: scope.clone(),
            skip: skip.clone(),
            // A narrow retry has to show that its file alone still gives the test.
            name_tests: !known || self.is_narrow_retry(pool),
            // The first worker is an ordinary pytest, and often the only one.
            cold: *cold || id == 0,
            patient: pioneer && self.ledger.is_empty(),
        }));
        self.workers.insert(id, Worker::new(pool, seat));
        self.spawned += 1;
    }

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
            Order::Stop { sole } => {
                self.coverage_is_due &= !sole;
                Phase::Exiting
            }
        };
        self.enter(id, phase, self.options.timeout);
        self.commands.push(Command::Order(id, order));
    }

    fn next_order(&mut self, id: WorkerId) -> Order {
        let worker = &self.workers[&id];
        let (pool, was_fed) = (worker.pool, worker.fed);
        // A worker with no test reserved has torn down its session's fixtures.
        let may_run =
            self.stop.is_none() && !self.is_paused(pool) && (!was_fed || worker.promised > 0);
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
        Order::Stop { sole: self.spawned == 1 && nothing_follows }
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
        if claim.len() <= kept || self.ledger.same_group(claim[kept - 1], *claim.back()?) {
            return None;
        }
        let middle = kept.midpoint(claim.len());
        let mut places = (middle..claim.len()).chain((kept..middle).rev());
        places.find(|&place| !self.ledger.same_group(claim[place - 1], claim[place]))
    }

    fn wants_worker(&self, pool: PoolId) -> bool {
        let Pool { scope, known, abandoned, .. } = &self.pools[pool];
        let is_staffed = self.members(pool).next().is_some();
        if *abandoned || self.is_paused(pool) {
            false
        } else if !known {
            !is_staffed || *scope == Scope::All
        } else if self.is_shared(pool) || self.one_test_each(pool) {
            self.spare(pool) > self.hungry(pool)
        } else {
            !is_staffed && self.has_work(pool)
        }
    }

    fn has_work(&self, pool: PoolId) -> bool {
        let Pool { known, queue, abandoned, .. } = &self.pools[pool];
        !abandoned && (!known || !queue.is_empty())
    }

    fn is_drained(&self, pool: PoolId) -> bool {
        !self.has_work(pool) && self.members(pool).next().is_none()
    }

    /// Whether the failures that await a retry could end the run. If so, the retries go first.
    fn is_paused(&self, pool: PoolId) -> bool {
        let at_stake = self.ledger.failures() + self.ledger.retrying();
        !self.pools[pool].is_retry && self.max_failures().is_some_and(|most| at_stake >= most)
    }

    fn is_shared(&self, pool: PoolId) -> bool {
        self.pools[pool].scope == Scope::All && self.seats() > 1
    }

    fn one_test_each(&self, pool: PoolId) -> bool {
        self.pools[pool].is_retry || self.options.isolation == Isolation::Test
    }

    pub(super) fn members(&self, pool: PoolId) -> impl Iterator<Item = &Worker> {
        self.workers.values().filter(move |worker| worker.pool == pool)
    }

    /// How many of the pool's workers have yet to get a test.
    fn hungry(&self, pool: PoolId) -> usize {
        self.members(pool).filter(|worker| !worker.fed).count()
    }

    /// How many tests a new worker could be given.
    fn spare(&self, pool: PoolId) -> usize {
        let takeable =
            self.members(pool).filter_map(|worker| Some(worker.claim.len() - self.cut(worker)?));
        self.pools[pool].queue.len() + takeable.sum::<usize>()
    }
}
