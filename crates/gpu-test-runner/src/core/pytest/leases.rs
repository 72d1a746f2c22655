//! Sees to it that a suite has the same tests and outcomes with leases as without.
//!
//! Projects skip tests, and make their ids, by the number of GPUs that they see. So a *collector*, which
//! sees all of the suite's GPUs and takes none, says which tests there are. A worker whose lease shows
//! fewer is *narrowed*. What it collects differently, or skips, waits for the *last pass*, which has all
//! GPUs. A test that runs out of memory on a shared GPU is likewise run again with one to itself.

use std::collections::HashMap;
use std::time::Duration;

use gpu_test_process::Exit;
use gpu_test_report::{Outcome, Test, elapsed};

use super::PytestCore;
use super::pools::{PendingTest, PoolId};
use super::workers::{Worker, members};
use crate::Event;
use crate::gpu::Lease;
use crate::protocol::{
    CollectedTest, Command, Conditions, Ending, ExitReport, Lack, Resources, Scope, WorkerId,
};

/// The tests that a narrowed worker has collected, by their ids.
pub(super) type NarrowView = HashMap<String, Option<Box<Conditions>>>;

pub(super) fn narrow_view(tests: Vec<CollectedTest>) -> NarrowView {
    tests.into_iter().map(|test| (test.id, test.conditions)).collect()
}

/// What a worker has asked for.
#[derive(Clone, Copy)]
pub(super) enum Request {
    Selection,
    Tests,
}

/// The tests that have run only in the last pass.
#[derive(Default)]
pub(super) struct LastPass {
    tests: usize,
    seconds: f64,
}

impl PytestCore {
    pub(super) fn needs_collector(&self, pool: PoolId) -> bool {
        let is_collecting = |worker: &Worker| worker.is_collector && !worker.is_leaving();
        // Once sick GPUs are withdrawn, a new lease may show all that are left.
        !self.pools.get(pool).is_collected
            && (self.has_narrowed_worker(pool) || self.gpus.pool.narrows(Resources::default()))
            && !members(&self.workers, pool).any(is_collecting)
    }

    /// The pool whose narrowed workers wait for a collector that has died.
    pub(super) fn pool_without_collector(&self) -> Option<PoolId> {
        let is_awaited = self.has_narrowed_worker(0) && self.pools.get(0).has_work();
        (is_awaited && self.needs_collector(0)).then_some(0)
    }

    fn has_narrowed_worker(&self, pool: PoolId) -> bool {
        members(&self.workers, pool).any(|worker| worker.is_narrowed)
    }

    /// In exclusive mode even an import that touches CUDA needs the GPUs to itself.
    pub(super) fn lease_for_collector(&mut self) -> Option<Lease> {
        if self.options.gpus.exclusive {
            return self.gpus.pool.lease(Resources::ALL_GPUS);
        }
        Some(self.gpus.pool.view_of_all())
    }

    /// Answers a worker, or leaves it waiting until its pool's collector has reported.
    pub(super) fn on_request(&mut self, id: WorkerId, request: Request) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let pool = worker.pool;
        let source = self.pools.get(pool);
        if worker.is_narrowed && !source.is_collected && source.has_work() && self.stop.is_none() {
            worker.request = Some(request);
            return worker.activity.set_clock_running(false, self.now);
        }
        worker.activity.set_clock_running(true, self.now);
        if let Some(view) = worker.narrow_view.take() {
            let differs = |test: &PendingTest| view.get(&test.id) != Some(&test.conditions);
            for test in self.pools.take_with_chains(pool, differs) {
                self.pools.defer(test, Resources::ALL_GPUS);
            }
        }
        match request {
            Request::Selection => self.select(id, pool),
            Request::Tests => self.dispatch(id, pool),
        }
    }

    pub(super) fn answer_waiting_workers(&mut self) {
        let first = self.pools.get(0);
        if first.scope != Scope::All
            || (!first.is_collected && first.has_work() && self.stop.is_none())
        {
            return;
        }
        let waiting = self.workers.values_mut().filter(|worker| !worker.is_leaving());
        let requests: Vec<_> = waiting.filter_map(|it| Some((it.id, it.request.take()?))).collect();
        for (id, request) in requests {
            self.on_request(id, request);
        }
    }

    /// Whether a narrowed worker's pytest has given up by itself before any test, as it does if a
    /// conftest insists on more GPUs, or an argument names a test that only more GPUs bring about.
    pub(super) fn has_refused_its_lease(&self, worker: &Worker, report: &ExitReport) -> bool {
        let has_given_up = matches!(report.ending, Ending::Exited(Exit::Code(_)))
            && (worker.activity.exit_code.is_some() || worker.activity.location().is_none());
        let is_first_try = !self.pools.get(worker.pool).is_retry;
        worker.is_narrowed
            && worker.tests_reported.is_none()
            && !worker.is_dismissed
            && has_given_up
            && is_first_try
    }

    /// If a worker of the pool has refused its lease, leaves the queued tests to the last pass.
    pub(super) fn defer_refused(&mut self, pool: PoolId) {
        if self.pools.get(pool).needs_all_gpus {
            for test in self.pools.take_with_chains(pool, |_| true) {
                self.pools.defer(test, Resources::ALL_GPUS);
            }
        }
    }

    /// What a test has to run again with, if its result may be due to its worker's lease.
    pub(super) fn resources_for_rerun(
        &self,
        test: &PendingTest,
        result: &Test,
        lack: Option<Lack>,
    ) -> Option<Resources> {
        let worker = self.workers.get(&result.worker?)?;
        let pool = self.pools.get(worker.pool);
        // A mark is the same with all GPUs, or the test would not have been given to this worker.
        let conditions = test.conditions.as_deref();
        let may_differ = match result.outcome {
            Outcome::Skipped if self.gpus.pool.is_too_small_for(result) => false,
            Outcome::Skipped => conditions.is_none_or(|it| it.skip.is_none() || it.may_fail),
            Outcome::Xfailed => conditions.is_none_or(|it| it.xfail.is_none() || it.may_fail),
            Outcome::Xpassed => conditions.is_none_or(|it| it.xfail.is_none()),
            _ => false,
        };
        if worker.is_narrowed && (may_differ || lack == Some(Lack::Gpus)) {
            Some(Resources::ALL_GPUS)
        } else if lack == Some(Lack::Memory) {
            self.gpus.pool.unshared(pool.resources)
        } else {
            None
        }
    }

    /// Notes in a final result whether the test would have run with a lease.
    pub(super) fn note_last_pass(&mut self, test: &PendingTest, result: &mut Test) {
        let has_run =
            ![Outcome::Skipped, Outcome::Xfailed, Outcome::Unfinished].contains(&result.outcome);
        if has_run && self.pools.get(test.pool).resources.wants_all_gpus() {
            result.needed_all_gpus = true;
            self.last_pass.tests += 1;
            self.last_pass.seconds += result.duration;
        }
    }

    /// Says what the last pass has cost, and what marks would save.
    pub(super) fn advise_marks(&mut self) {
        let LastPass { tests, seconds } = self.last_pass;
        if tests == 0 {
            return;
        }
        let gpus = self.options.gpus.visible_at_once();
        let needed = self.options.gpus.per_worker.map_or(1, crate::Share::gpus) + 1;
        let at_once = u32::try_from(gpus / needed).unwrap_or(1).max(1);
        let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let saved = time.saturating_sub(time / at_once).as_secs_f64();
        let subject = if tests == 1 { "1 test".into() } else { format!("{tests} tests") };
        let text = format!(
            "{subject} needed more GPUs than a lease has, and had all {gpus} for {}; \
             marks such as `@pytest.mark.gpus({needed})` would save up to {}",
            elapsed(seconds),
            elapsed(saved),
        );
        self.commands.push(Command::Emit(Event::Warning(text)));
    }

    /// Takes over what the suites that run beside this one have found sick.
    pub(super) fn read_reservation(&mut self) {
        if let Some(reservation) = &self.options.gpus.reservation
            && self.gpus.pool.withdraw_ids(&reservation.withdrawn())
        {
            self.note_sick_leases();
        }
    }

    /// Tells those suites how many GPUs this one wants, once it knows its tests.
    pub(super) fn update_reservation(&self) {
        if let Some(reservation) = &self.options.gpus.reservation
            && self.pools.had_tests()
        {
            let (wanted, is_for_last_pass) = self.scaling().wanted_gpus();
            reservation.set_wanted(if self.stop.is_some() { 0 } else { wanted }, is_for_last_pass);
        }
    }
}
