//! The core for suites that start their own test processes: shell commands, scripts and launchers.
//!
//! A suite has *jobs*: its one command, or one command for each file. A job has a *run* for each
//! try, a run has *calls* of pytest or unittest, and a call has one attached *session*, or one for
//! each rank or xdist worker.

mod call;
mod job_results;
mod ranks;
mod run;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::time::Duration;

use gpu_test_report::Test;

use self::job_results::{JobResults, Origin};
use self::run::JobRun;
use super::stop::{Stop, explain_unfinished};
use super::{Core, results};
use crate::gpu::GpuPool;
use crate::protocol::{
    Command, Ending, ExitReport, Input, Job, JobCommand, JobRequest, JobUpdate, Resources, WorkerId,
};
use crate::{Options, Summary};

pub(crate) struct ScriptCore {
    options: Options,
    /// The index of each job that waits to run, with the number of its try.
    queue: VecDeque<(usize, u32)>,
    runs: BTreeMap<WorkerId, JobRun>,
    runs_started: usize,
    gpus: GpuPool,
    out_of_gpus: bool,
    /// Whether a session had no tests and exited with 0, as a conftest can make it.
    allows_no_tests: bool,
    results: JobResults,
    stop: Option<Stop>,
}

impl Core for ScriptCore {
    type Spec = Vec<OsString>;
    type Request = JobRequest;
    type Update = JobUpdate;

    fn advance(&mut self, now: Duration, input: Input<JobUpdate>) -> Vec<JobCommand> {
        for run in self.runs.values_mut() {
            run.now = now;
        }
        match input {
            Input::Tick => self.runs.values_mut().for_each(JobRun::check_clocks),
            Input::Update { worker, update } => {
                self.runs.entry(worker).and_modify(|run| run.on_update(update, &self.options));
            }
            Input::Exited { worker, report } => self.on_exit(worker, &report),
            // This core never asks for a check.
            Input::GpusChecked { .. } => {}
            Input::Cancel { reason } => self.stop = Some(Stop::Cancelled { reason }),
            Input::Shortage { reason } => drop(self.stop.get_or_insert(Stop::Shortage { reason })),
        }
        if self.pending_deadline().is_some_and(|deadline| deadline <= now) {
            self.stop = Some(Stop::Deadline);
        }
        let mut runs = std::mem::take(&mut self.runs);
        for run in runs.values_mut() {
            self.take_results(run);
        }
        for run in runs.values_mut() {
            if self.stop.is_some() {
                run.end(Ending::Interrupted);
            }
            run.update_idle_clocks();
            self.results.commands.append(&mut run.commands);
        }
        self.runs = runs;
        self.fill_slots(now);
        if self.stop.is_some() {
            self.close_queued_jobs();
        }
        std::mem::take(&mut self.results.commands)
    }

    fn next_wake(&self) -> Option<Duration> {
        self.runs.values().filter_map(JobRun::next_wake).chain(self.pending_deadline()).min()
    }

    fn summary(&self) -> Option<Summary> {
        if !self.runs.is_empty() || !self.queue.is_empty() {
            return None;
        }
        let summary = self.results.summary(self.stop.as_ref(), self.allows_no_tests);
        let withdrawn = self.options.gpus.withdrawn.clone();
        Some(Summary { withdrawn, out_of_gpus: self.out_of_gpus, ..summary })
    }
}

impl ScriptCore {
    pub(crate) fn new(options: &Options, jobs: Vec<Job>) -> Self {
        Self {
            options: options.clone(),
            queue: (0..jobs.len()).map(|job| (job, 0)).collect(),
            runs: BTreeMap::new(),
            runs_started: 0,
            gpus: GpuPool::new(&options.gpus),
            out_of_gpus: false,
            allows_no_tests: false,
            results: JobResults::new(options, jobs),
            stop: None,
        }
    }

    fn pending_deadline(&self) -> Option<Duration> {
        self.options.deadline.filter(|_| self.stop.is_none() && !self.runs.is_empty())
    }

    fn is_last_try(&self, run: &JobRun) -> bool {
        run.try_number >= self.options.retries || self.stop.is_some() || run.has_no_excuse
    }

    /// Moves a run's new ids and results into the table of results.
    fn take_results(&mut self, run: &mut JobRun) {
        for (call, ids) in run.announced.drain(..) {
            self.results.announce((run.job, Some(call)), ids);
        }
        let results = run.take_results(&self.options);
        if self.options.fail_fast && run.saw_failure && self.is_last_try(run) {
            self.stop.get_or_insert(Stop::Failures { count: 1 });
        }
        for (call, result) in results {
            self.add_result((run.job, Some(call)), result, run.try_number);
        }
    }

    fn add_result(&mut self, origin: Origin, mut result: Test, try_number: u32) {
        explain_unfinished(&mut result, self.stop.as_ref(), "its session ended before it");
        self.results.add(origin, result, try_number);
    }

    fn on_exit(&mut self, worker: WorkerId, report: &ExitReport) {
        let Some(mut run) = self.runs.remove(&worker) else { return };
        self.gpus.release(&run.lease);
        run.close_calls();
        self.take_results(&mut run);
        if report.ending != Ending::Interrupted {
            run.judge_sessions();
            self.take_results(&mut run);
            self.allows_no_tests |= run.has_collected();
        }
        if let Ending::NotStarted { error } = &report.ending {
            let hint = Some("check the suite's `launcher` and interpreter".into());
            self.stop.get_or_insert(Stop::Misuse { problem: error.clone(), hint });
        }
        if let Some(problem) = run.refusal(&report.ending, &self.options) {
            self.stop.get_or_insert(Stop::Misuse { problem, hint: None });
        } else if let Some(result) = run.judge_exit(report, &self.options) {
            self.add_result((run.job, None), result, run.try_number);
            // The job's own failure counts for `fail_fast` too.
            self.take_results(&mut run);
        }
        if run.is_green() && run.has_a_pass() && report.ending != Ending::Interrupted {
            self.results.close(run.job, Some(run.try_number));
        } else if run.is_green() || self.is_last_try(&run) {
            self.results.close(run.job, None);
        } else {
            self.queue.push_front((run.job, run.try_number + 1));
        }
    }

    fn fill_slots(&mut self, now: Duration) {
        let slots = self.options.workers.map_or(1, usize::from);
        while self.stop.is_none() && self.runs.len() < slots {
            let Some(&(job, try_number)) = self.queue.front() else { return };
            let Some(lease) = self.gpus.lease(Resources::default()) else {
                if self.runs.is_empty() {
                    let problem = "too few GPUs are healthy".into();
                    let hint = Some("run it again on another machine".into());
                    self.stop = Some(Stop::Misuse { problem, hint });
                    self.out_of_gpus = true;
                }
                return;
            };
            let worker = self.runs_started;
            let Job { id, command_line: spec, .. } = self.results.jobs[job].clone();
            self.results.commands.push(Command::Start { worker, gpus: lease.gpus.clone(), spec });
            let mut run = JobRun::new(worker, id, now, &self.options);
            run.job = job;
            run.try_number = try_number;
            run.lease = lease;
            self.runs.insert(worker, run);
            self.runs_started += 1;
            self.queue.pop_front();
        }
    }

    /// Reports the jobs that will not run, or not again.
    fn close_queued_jobs(&mut self) {
        while let Some((job, try_number)) = self.queue.pop_front() {
            if try_number == 0 {
                self.add_result((job, None), results::not_started(&self.results.jobs[job].id), 0);
            }
            self.results.close(job, None);
        }
    }
}
