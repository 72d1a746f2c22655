//! Which workers to start, and which have to make room.
//!
//! Tests that need other GPUs than usual, or the machine to themselves, wait in pools of their own.
//! The seats and the cards are allotted to the open pools in order, so a big request is never
//! overtaken by small ones, which get only what it leaves over.

use super::cards::Lease;
use super::ledger::TestId;
use super::state::{Pool, PoolId, Scope, Stop, Worker};
use super::{Command, Schedule, Spawn};
use crate::Isolation;
use crate::protocol::worker::Resources;

struct Allotment {
    pool: PoolId,
    /// Its workers that are not on their way out.
    has: usize,
    due: usize,
}

impl Schedule {
    pub(super) fn fill_seats(&mut self) {
        while self.stop.is_none() && self.workers.len() < self.seats() {
            let open = std::mem::take(&mut self.open);
            self.open = open.into_iter().filter(|&pool| !self.is_drained(pool)).collect();
            let Some(Allotment { pool, .. }) = self.allot().find(|it| it.due > it.has) else {
                return;
            };
            if self.restarts > self.max_restarts() {
                self.stop = Some(Stop::Restarts(self.max_restarts()));
                return;
            }
            // What is free stays free until there is enough of it.
            let need = self.pools[pool].need;
            if self.workers.values().any(|worker| need.alone || self.pools[worker.pool].need.alone)
            {
                return;
            }
            let Some(lease) = self.cards.lease(need) else { return };
            self.spawn(pool, lease);
        }
    }

    pub(super) fn spawn(&mut self, pool: PoolId, lease: Lease) {
        let id = self.spawned;
        let is_free = |seat: &usize| self.workers.values().all(|worker| worker.seat != *seat);
        let seat = (0..self.workers.len()).find(is_free).unwrap_or(self.workers.len());
        let Pool { scope, skip, known, cold, .. } = &self.pools[pool];
        let pioneer = self.workers.values().any(|worker| !worker.fed);
        self.commands.push(Command::Spawn(Spawn {
            id,
            seat,
            gpus: lease.cards.clone(),
            scope: scope.clone(),
            skip: skip.clone(),
            // A narrow retry has to show that its file alone still gives the test.
            name_tests: !known || self.is_narrow_retry(pool),
            // The first worker is an ordinary pytest, and often the only one.
            cold: *cold || id == 0,
            patient: pioneer && self.ledger.is_empty(),
        }));
        self.workers.insert(id, Worker::new(pool, seat, lease));
        self.spawned += 1;
    }

    /// Queues a test that `parent` has collected, there or in the pool for its need.
    pub(super) fn enqueue(&mut self, parent: PoolId, test: TestId, marked: Resources) {
        let gpus = marked.gpus.filter(|&gpus| self.cards.is_unusual(gpus));
        let need = Resources { gpus, alone: marked.alone && self.seats() > 1 };
        let Pool { scope, skip, cold, .. } = &self.pools[parent];
        let is_its_own =
            |&pool: &PoolId| self.pools[pool].need == need && self.pools[pool].scope == *scope;
        let pool = if need == Resources::default() {
            parent
        } else if let Some(pool) = self.open.iter().copied().find(is_its_own) {
            pool
        } else {
            let pool = Pool {
                known: true,
                need,
                skip: skip.clone(),
                cold: *cold,
                ..Pool::new(scope.clone())
            };
            // With isolation such tests turn up file by file. If they wait, the machine has to be
            // emptied for them once, and not for each file.
            let goes_before = |other: &Pool| {
                other.need < need
                    && (self.options.isolation == Isolation::None
                        || other.need != Resources::default())
            };
            let place = self.open.iter().position(|&other| goes_before(&self.pools[other]));
            self.open.insert(place.unwrap_or(self.open.len()), self.pools.len());
            self.pools.push(pool);
            self.has_unusual_pools = true;
            self.pools.len() - 1
        };
        self.pools[pool].queue.push_back(test);
    }

    /// Whether a worker of this pool holds what a more urgent pool of unusual tests is waiting for.
    pub(super) fn is_in_the_way(&self, pool: PoolId) -> bool {
        // A file's worker ends soon enough, and its tests are meant to share a process.
        if !self.has_unusual_pools || self.pools[pool].scope != Scope::All {
            return false;
        }
        let mut is_awaited = false;
        for Allotment { pool: other, has, due } in self.allot() {
            if other == pool {
                // Enough free parts may still leave no card whole.
                return is_awaited && (has > due || self.cards.are_split());
            }
            is_awaited |= due > has && self.pools[other].need != Resources::default();
        }
        is_awaited
    }

    /// Ends once nothing is left to allot.
    fn allot(&self) -> impl Iterator<Item = Allotment> {
        let (mut seats, mut parts) = (self.seats(), self.cards.capacity());
        self.open.iter().map_while(move |&pool| {
            let need = self.pools[pool].need;
            let fit = match self.cards.cost(need) {
                _ if seats == 0 => return None,
                None => 0,
                Some(_) if need.alone => usize::from(seats == self.seats()),
                Some(cost) => parts.checked_div(cost).unwrap_or(seats).min(seats),
            };
            let has = self.members(pool).filter(|worker| !worker.is_leaving()).count();
            let due = has.saturating_add(self.vacancies(pool)).min(fit);
            seats = if need.alone && due > 0 { 0 } else { seats - due };
            parts -= due * self.cards.cost(need).unwrap_or_default();
            Some(Allotment { pool, has, due })
        })
    }

    /// How many more workers the pool has work for.
    fn vacancies(&self, pool: PoolId) -> usize {
        let Pool { scope, known, abandoned, .. } = &self.pools[pool];
        let is_staffed = self.members(pool).next().is_some();
        if *abandoned || self.is_paused(pool) {
            0
        } else if !known && *scope == Scope::All {
            usize::MAX
        } else if *known && (self.is_shared(pool) || self.one_test_each(pool)) {
            self.spare(pool).saturating_sub(self.hungry(pool))
        } else {
            (!is_staffed && self.has_work(pool)).into()
        }
    }

    fn is_drained(&self, pool: PoolId) -> bool {
        !self.has_work(pool) && self.members(pool).next().is_none()
    }
}
