//! Starts workers while there are slots, GPUs and work for them.

use super::PytestCore;
use super::pools::{DispatchMode, PoolId};
use super::workers::{Worker, members};
use crate::core::activity::Activity;
use crate::core::stop::{DEFAULT_RESTARTS, Stop};
use crate::gpu::Lease;
use crate::protocol::{Command, ENDING_SIGNALS, Scope, WorkerSpec};

/// What a worker is started for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Tests,
    /// To say which tests there are, with all GPUs in view.
    Collecting,
    /// Only to end a session.
    Ending,
}

impl PytestCore {
    pub(super) fn fill_slots(&mut self) {
        self.awaits_gpus = false;
        while self.stop.is_none() && self.workers.len() < self.pools.slots {
            self.pools.close_drained(|pool| members(&self.workers, pool).next().is_some());
            let next = self.pool_without_collector().or_else(|| self.scaling().next_pool());
            let Some(pool) = next else { return };
            let from_pytest = self.config.as_ref().and_then(|config| config.max_restarts);
            let limit = self.options.max_restarts.or(from_pytest).unwrap_or(DEFAULT_RESTARTS);
            if self.counts.restarts > limit {
                self.stop = Some(Stop::Restarts { limit });
                return;
            }
            if let Some(&signal) = self.signals.iter().find(|it| ENDING_SIGNALS.contains(it)) {
                self.stop = Some(Stop::Signalled { signal });
                return;
            }
            // Free slots and GPUs stay free until there are enough for the most urgent pool.
            let resources = self.pools.get(pool).resources;
            if self.scaling().must_wait(resources) {
                return;
            }
            let (purpose, lease) = if self.needs_collector(pool) {
                (Purpose::Collecting, self.lease_for_collector())
            } else {
                (Purpose::Tests, self.gpus.pool.lease(resources))
            };
            let Some(lease) = lease else {
                self.awaits_gpus = self.options.gpus.reservation.is_some();
                return;
            };
            self.start_worker(pool, lease, purpose);
        }
    }

    pub(super) fn start_worker(&mut self, pool: PoolId, lease: Lease, purpose: Purpose) {
        let id = self.counts.workers_started;
        let is_free = |slot: &usize| self.workers.values().all(|worker| worker.slot != *slot);
        let slot = (0..self.workers.len()).find(is_free).unwrap_or(self.workers.len());
        let spec = self.worker_spec(pool, slot, purpose);
        let WorkerSpec { is_collector, is_narrowed, .. } = spec;
        // A conftest may count the GPUs in the controller, to share them out by itself.
        let will_control = id == 0 && self.options.is_parallel();
        let gpus = if will_control { self.gpus.pool.all_healthy() } else { lease.gpus.clone() };
        let sharers = if will_control { 1 } else { self.gpus.pool.sharers(&lease) };
        self.commands.push(Command::Start { worker: id, gpus, sharers, spec });
        self.hosting.on_worker_started(id, slot);
        let activity = Activity::new(self.options.timeout);
        let worker = Worker { id, pool, slot, lease, activity, ..Worker::default() };
        self.workers.insert(id, Worker { is_collector, is_narrowed, ..worker });
        self.counts.workers_started += 1;
    }

    fn worker_spec(&self, pool: PoolId, slot: usize, purpose: Purpose) -> WorkerSpec {
        let is_first = self.counts.workers_started == 0;
        let is_any_starting = self.workers.values().any(|worker| worker.claim.is_waiting());
        let source = self.pools.get(pool);
        let retried = source.queue.front().filter(|_| source.is_retry);
        let mode = self.pools.dispatch_mode(pool);
        let is_for_named_tests = mode == DispatchMode::OneTest;
        let is_part = is_for_named_tests
            || self.leaves_tests_out()
            || (source.is_collected && mode == DispatchMode::Whole);
        let runs_tests = purpose == Purpose::Tests;
        let is_narrowed = runs_tests && self.gpus.pool.narrows(source.resources);
        let may_share = runs_tests && self.pools.slots > 1;
        WorkerSpec {
            slot,
            scope: if source.collects_all { Scope::All } else { source.scope.clone() },
            skip: source.skip.clone(),
            prerequisites: retried
                .into_iter()
                .map(|test| (test.id.clone(), test.prerequisites.clone()))
                .collect(),
            reruns_left: retried.and_then(|test| test.reruns_left),
            is_retry: source.is_retry,
            runs_whole_file: retried.is_some_and(|test| test.needs_whole_file),
            has_try_left: self.results.allows_retry(retried.map_or(0, |test| test.try_number)),
            may_control: is_first,
            has_controller: self.hosting.has_controller(),
            is_part: is_part && matches!(source.scope, Scope::All | Scope::File(_)),
            is_for_named_tests,
            is_collector: purpose == Purpose::Collecting,
            is_narrowed,
            shares_gpu: may_share && self.gpus.pool.unshared(source.resources).is_some(),
            // A narrow retry has to show that its file alone still gives the test, and a worker of an
            // empty suite that it finds none either.
            report_tests: !source.is_collected
                || is_narrowed
                || self.pools.is_narrow_retry(pool)
                || self.counts.tests_collected == 0,
            // The first worker is an ordinary pytest, and often the only one.
            is_cold: source.is_cold || is_first,
            wait_for_preload: is_any_starting && !self.pools.had_tests(),
        }
    }
}
