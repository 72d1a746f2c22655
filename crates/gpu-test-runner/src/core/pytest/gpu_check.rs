//! After a crash, a timeout or a device error, the GPUs are checked before any test is blamed.
//!
//! Until the check is over, the dead worker keeps its slot and its lease.

use gpu_test_report::{Cause, Test, Voided};

use super::PytestCore;
use super::workers::Worker;
use crate::gpu::GpuPool;
use crate::protocol::{Command, Ending, ExitReport, WorkerId};
use crate::{Event, Gpus};

impl PytestCore {
    pub(super) fn on_gpus_checked(
        &mut self,
        id: WorkerId,
        faults: &[(usize, String)],
        errors: &[(usize, String)],
    ) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let Some(report) = worker.exit_report.take() else { return };
        let healthy = self.gpus.pool.healthy();
        let events = faults.iter().flat_map(|(gpu, fault)| self.gpus.withdraw(*gpu, fault));
        self.commands.extend(events.map(Command::Emit));
        let others = self.gpus.others(worker);
        if self.gpus.pool.healthy() < healthy && !others.is_empty() {
            worker.exit_report = Some(report);
            self.commands.push(Command::CheckGpus { worker: id, gpus: others });
        } else if self.gpus.pool.has_sick_gpu(&worker.lease) {
            let blamed = format!("the sick GPU {}", self.gpus.sick_in(worker));
            self.counts.restarts -= u32::from(worker.lost_gpu_context);
            self.requeue_unblamed(id, &blamed);
        } else if let Some((gpu, error)) = errors.first()
            && (worker.test.is_some() || worker.in_doubt.is_some())
        {
            // The GPU stays in use, so the limit on restarts has to end a run of such errors.
            self.counts.restarts += u32::from(!worker.lost_gpu_context);
            self.requeue_unblamed(id, &format!("GPU {}, after {error}", self.gpus.pool.id(*gpu)));
        } else {
            self.judge_exit(id, &report);
        }
        self.note_sick_leases();
    }

    pub(super) fn note_sick_leases(&mut self) {
        for worker in self.workers.values_mut() {
            worker.claim.has_sick_gpu = self.gpus.pool.has_sick_gpu(&worker.lease);
        }
    }

    /// A GPU is to blame, so the worker's test is run again as if for the first time.
    fn requeue_unblamed(&mut self, id: WorkerId, blamed: &str) {
        let Some(mut worker) = self.remove_worker(id) else { return };
        self.pools.get_mut(worker.pool).owes_exit_status = true;
        let (in_doubt, result) = worker.in_doubt.take().unzip();
        if let Some(mut test) = worker.test.take().or(in_doubt) {
            let mut attempt = Voided::default();
            attempt.test.clone_from(&test.id);
            attempt.duration =
                result.map_or(worker.activity.busy_for.as_secs_f64(), |it| it.duration);
            self.commands.push(Command::Emit(Event::Voided { worker: id, attempt }));
            let warning =
                format!("{} failed on {blamed}, which does not count against it", test.id);
            self.commands.push(Command::Emit(Event::Warning(warning)));
            test.has_met_a_sick_gpu = true;
            self.pools.give_back(test);
        }
    }
}

/// Owns the suite's GPUs, and decides when to check them.
pub(super) struct GpuHealth {
    pub(super) pool: GpuPool,
    has_monitor: bool,
}

impl GpuHealth {
    pub(super) fn new(gpus: &Gpus) -> Self {
        let has_monitor = gpus.monitor.is_some();
        Self { pool: GpuPool::new(gpus), has_monitor }
    }

    /// Whether a test's result has to wait for a check of the GPUs, which ends its worker.
    pub(super) fn is_in_doubt(&self, worker: &Worker, result: &Test) -> bool {
        let points_at_gpu = matches!(result.cause, Some(Cause::Device | Cause::Timeout));
        let is_suspect = points_at_gpu || self.pool.has_sick_gpu(&worker.lease);
        is_suspect && result.outcome.is_failure() && self.can_check(worker)
    }

    /// The GPUs to check, if the way that the worker ended calls for a check.
    pub(super) fn suspects(&self, worker: &Worker, report: &ExitReport) -> Option<Vec<usize>> {
        let was_abrupt = !matches!(report.ending, Ending::Interrupted | Ending::NotStarted { .. })
            && !worker.is_dismissed
            && worker.confirmed_exit_code(report).is_none();
        let is_suspect = was_abrupt || worker.lost_gpu_context || worker.in_doubt.is_some();
        let healthy = worker.lease.gpus.iter().copied().filter(|&gpu| !self.pool.is_withdrawn(gpu));
        if is_suspect && self.can_check(worker) { Some(healthy.collect()) } else { None }
    }

    /// Withdraws a GPU that failed a check. Returns no event if it was withdrawn already.
    pub(super) fn withdraw(&mut self, gpu: usize, fault: &str) -> Vec<Event> {
        if !self.pool.withdraw(gpu) {
            return Vec::new();
        }
        let gpu = self.pool.id(gpu).clone();
        let text = format!("GPU {gpu} is sick, and no further test gets it: {fault}");
        vec![Event::Warning(text), Event::Withdrawn { gpu, fault: fault.into() }]
    }

    /// The healthy GPUs outside a worker's lease. A GPU that fails can take others with it, or
    /// change the numbers that select them.
    pub(super) fn others(&self, worker: &Worker) -> Vec<usize> {
        self.pool.all_healthy().into_iter().filter(|gpu| !worker.lease.gpus.contains(gpu)).collect()
    }

    /// The ids of the sick GPUs in a worker's lease.
    fn sick_in(&self, worker: &Worker) -> String {
        let sick = worker.lease.gpus.iter().filter(|&&gpu| self.pool.is_withdrawn(gpu));
        sick.map(|&gpu| self.pool.id(gpu).as_str()).collect::<Vec<_>>().join(",")
    }

    fn can_check(&self, worker: &Worker) -> bool {
        self.has_monitor && !worker.lease.gpus.is_empty()
    }
}
