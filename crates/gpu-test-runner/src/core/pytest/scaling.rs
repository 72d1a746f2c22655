//! Which pool should get the next worker, and which workers have to make room.
//!
//! Tests that need other GPUs than usual, or the machine to themselves, wait in pools of their own.
//! Slots and GPUs are divided among the open pools in order, so a big request is never overtaken by
//! small ones, which get only what it leaves over.

use super::dispatch::Claim;
use super::pools::{DispatchMode, Pool, PoolId, Pools};
use super::workers::{Worker, Workers, members};
use crate::gpu::GpuPool;
use crate::protocol::{Resources, Scope};

/// A read-only view of the core's state.
pub(super) struct Scaling<'a> {
    pub(super) pools: &'a Pools,
    pub(super) workers: &'a Workers,
    pub(super) gpus: &'a GpuPool,
    /// Whether the failures that await a retry could end the run. If so, only retries may run.
    pub(super) only_retries: bool,
}

/// How many workers a pool has, and how many it should have.
struct Quota {
    pool: PoolId,
    /// Workers that are on their way out are not counted.
    current: usize,
    target: usize,
}

impl Scaling<'_> {
    /// The most urgent pool that has fewer workers than it should.
    pub(super) fn next_pool(&self) -> Option<PoolId> {
        self.quotas().find(|quota| quota.target > quota.current).map(|quota| quota.pool)
    }

    /// How many GPUs all pools could use now, and whether the last pass is what wants them.
    pub(super) fn wanted_gpus(&self) -> (usize, bool) {
        let mut parts = 0;
        let mut is_for_last_pass = false;
        for Quota { pool, target, .. } in self.quotas().filter(|quota| quota.target > 0) {
            let resources = self.pools.get(pool).resources;
            parts += target * self.gpus.cost(resources).unwrap_or_default();
            is_for_last_pass |= resources.wants_all_gpus();
        }
        (parts.div_ceil(self.gpus.parts_per_gpu()), is_for_last_pass)
    }

    /// Whether a new worker with these resources has to wait, because it or a running worker must
    /// have the machine to itself.
    pub(super) fn must_wait(&self, resources: Resources) -> bool {
        let mut running = self.workers.values().map(|worker| self.pools.get(worker.pool).resources);
        running.any(|other| resources.alone || other.alone)
    }

    /// Whether a worker that is ready may be given more tests.
    pub(super) fn may_run(&self, worker: &Worker) -> bool {
        let is_fit =
            worker.in_doubt.is_none() && !worker.claim.has_sick_gpu && !worker.is_collector;
        is_fit && !self.is_paused(self.pools.get(worker.pool)) && !self.is_in_the_way(worker.pool)
    }

    fn is_paused(&self, pool: &Pool) -> bool {
        self.only_retries && !pool.is_retry
    }

    /// Whether a worker of this pool holds what a more urgent pool of marked tests is waiting for.
    fn is_in_the_way(&self, id: PoolId) -> bool {
        // A file's worker ends soon enough, and its tests are meant to share a process.
        if self.pools.get(id).scope != Scope::All {
            return false;
        }
        let mut is_awaited = false;
        for Quota { pool, current, target } in self.quotas() {
            if pool == id {
                // Free parts may be spread over several GPUs, leaving no GPU wholly free.
                return is_awaited && (current > target || self.gpus.parts_per_gpu() > 1);
            }
            is_awaited |=
                target > current && self.pools.get(pool).resources != Resources::default();
        }
        is_awaited
    }

    /// The quota of each open pool, most urgent first. The iterator ends once no slot is left.
    fn quotas(&self) -> impl Iterator<Item = Quota> {
        let mut slots = self.pools.slots;
        let mut parts = self.gpus.healthy() * self.gpus.parts_per_gpu();
        self.pools.iter_open().map_while(move |(id, pool)| {
            let cost = self.gpus.cost(pool.resources);
            let room = match cost {
                _ if slots == 0 => return None,
                None => 0,
                Some(_) if pool.resources.alone => usize::from(slots == self.pools.slots),
                Some(cost) => parts.checked_div(cost).unwrap_or(slots).min(slots),
            };
            let current = members(self.workers, id).filter(|worker| !worker.is_leaving()).count();
            let target = current.saturating_add(self.vacancies(id)).min(room);
            slots = if pool.resources.alone && target > 0 { 0 } else { slots - target };
            parts -= target * cost.unwrap_or_default();
            Some(Quota { pool: id, current, target })
        })
    }

    /// How many more workers the pool has work for.
    fn vacancies(&self, id: PoolId) -> usize {
        let pool = self.pools.get(id);
        let has_done_its_work = |worker: &Worker| worker.is_collector && pool.is_collected;
        let claims =
            || members(self.workers, id).filter(|it| !has_done_its_work(it)).map(|it| &it.claim);
        if pool.is_abandoned || self.is_paused(pool) {
            0
        } else if !pool.is_collected && pool.scope == Scope::All && !pool.needs_all_gpus {
            usize::MAX
        } else if pool.is_collected && self.pools.dispatch_mode(id) != DispatchMode::Whole {
            let spare = pool.queue.len() + claims().map(Claim::stealable).sum::<usize>();
            spare.saturating_sub(claims().filter(|claim| claim.is_waiting()).count())
        } else {
            usize::from(pool.has_work() && claims().next().is_none())
        }
    }
}
