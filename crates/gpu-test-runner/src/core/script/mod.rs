//! The core for suites that start their own test processes: shell commands, scripts and launchers.
//!
//! A suite has *jobs*: its one command, or one command for each file. A job has a *run* for each
//! try, and a run has *calls* of pytest or unittest. A *forked* call is run by a pytest core of its
//! own. A *watched* call has one *session*, or one for each rank or xdist worker.

mod call;
mod divisions;
mod forked;
mod job_results;
mod last_pass;
mod ranks;
mod restart;
mod run;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use gpu_test_report::Test;

use self::divisions::Divisions;
use self::job_results::{JobResults, Origin};
use self::run::JobRun;
use super::stop::{DEFAULT_RESTARTS, Stop, explain_unfinished};
use super::{Core, quarantine, results};
use crate::gpu::{GpuPool, Lease};
use crate::protocol::{
    Command, Ending, ExitReport, Input, Job, JobCommand, JobRequest, JobSpec, JobUpdate, Resources,
    WorkerId,
};
use crate::{Options, Selection, Summary};

pub(crate) struct ScriptCore {
    options: Options,
    /// The index of each job that waits to run, with the number of its try.
    queue: VecDeque<(usize, u32)>,
    /// The runs that have skipped tests under a lease, and wait to go on with all GPUs.
    deferred: VecDeque<JobRun>,
    runs: BTreeMap<WorkerId, JobRun>,
    /// Numbers the runs, and the workers of their forked calls.
    workers_started: usize,
    divisions: Divisions,
    /// Many calls of one script may have the same warning.
    warnings: HashSet<String>,
    gpus: GpuPool,
    /// Whether a session had no tests and exited with 0, as a conftest can make it.
    allows_no_tests: bool,
    results: JobResults,
    stop: Option<Stop>,
}

impl Core for ScriptCore {
    type Spec = JobSpec;
    type Request = JobRequest;
    type Update = JobUpdate;

    fn advance(&mut self, now: Duration, input: Input<JobUpdate>) -> Vec<JobCommand> {
        for run in self.runs.values_mut() {
            run.now = now;
        }
        match input {
            Input::Tick => self.runs.values_mut().for_each(JobRun::check_clocks),
            Input::Update { worker, update } => self.on_update(worker, update),
            Input::Exited { worker, report } => self.on_exit(worker, &report),
            // These are for the core of a forked call.
            Input::GpusChecked { .. } | Input::Signalled { .. } => {}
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
        if !self.runs.is_empty() || !self.queue.is_empty() || !self.deferred.is_empty() {
            return None;
        }
        let summary = self.results.summary(self.stop.as_ref(), self.allows_no_tests);
        Some(self.gpus.complete(summary))
    }
}

impl ScriptCore {
    pub(crate) fn new(options: &Options, jobs: Vec<Job>) -> Self {
        Self {
            options: options.clone(),
            queue: (0..jobs.len()).map(|job| (job, 0)).collect(),
            deferred: VecDeque::new(),
            runs: BTreeMap::new(),
            workers_started: 0,
            divisions: Divisions::default(),
            warnings: HashSet::new(),
            gpus: GpuPool::new(&options.gpus),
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

    fn on_update(&mut self, worker: WorkerId, update: JobUpdate) {
        let Some(mut run) = self.runs.remove(&worker) else { return };
        match update {
            JobUpdate::Watched { session, update } => {
                run.on_watched(session, update, &self.options);
            }
            JobUpdate::Forked { session, update } => self.on_forked(&mut run, session, update),
            JobUpdate::Junit { mut results, is_of_call } => {
                results.retain(|case| !is_of_call || run.lacks_failure(case));
                self.add_junit(&mut run, results);
            }
        }
        self.runs.insert(worker, run);
    }

    /// Each file counts as a call. Every shard has run its tests, so only the first lists them all.
    fn add_junit(&mut self, run: &mut JobRun, results: Vec<Test>) {
        let call = run.next_call_index();
        let is_first = self.options.shard.as_ref().is_none_or(|shard| shard.number() == 1);
        for mut result in results {
            quarantine::apply(&self.options.quarantine, 0, &mut result);
            if is_first || result.fails() {
                run.add_result(call, result);
            }
        }
    }

    /// Moves a run's new ids and results into the table of results.
    fn take_results(&mut self, run: &mut JobRun) {
        for (call, split) in run.assigned.drain(..) {
            self.divisions.add(self.results.call_number((run.job, Some(call))), split);
        }
        for (call, ids) in run.announced.drain(..) {
            self.results.announce((run.job, Some(call)), ids);
        }
        let results = run.take_results(&self.options);
        if self.options.fail_fast && run.saw_failure && self.is_last_try(run) {
            self.stop.get_or_insert(Stop::Failures { count: 1 });
        }
        for (call, result) in results {
            if let Some(result) = run.last_pass.filter(call, result) {
                self.add_result((run.job, Some(call)), result, run.try_number);
            }
        }
    }

    fn add_result(&mut self, origin: Origin, mut result: Test, try_number: u32) {
        explain_unfinished(&mut result, self.stop.as_ref(), "its session ended before it");
        self.gpus.doubt_skip(&mut result, false);
        self.results.add(origin, result, try_number);
    }

    fn on_exit(&mut self, worker: WorkerId, report: &ExitReport) {
        let Some(mut run) = self.runs.remove(&worker) else { return };
        run.close_calls();
        self.take_results(&mut run);
        let limit = self.options.max_restarts.unwrap_or(DEFAULT_RESTARTS);
        let is_healthy = !self.gpus.has_sick_gpu(&run.lease);
        let restarts =
            run.prepare_restart(self.stop.is_none() && is_healthy && run.restart.count < limit);
        self.take_results(&mut run);
        if restarts {
            let lease = std::mem::take(&mut run.lease);
            return self.start(run.job, run.try_number, lease, run.now, Some(run));
        }
        self.gpus.release(&run.lease);
        if let Some(shard) = &self.options.shard {
            self.results.commands.push(Command::Emit(self.divisions.sum_up(shard)));
            self.allows_no_tests |= !self.divisions.is_empty();
        }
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
        } else if run.last_pass.is_narrowed
            && run.has_left_before_tests(&report.ending, &self.results.jobs[run.job])
        {
            run.last_pass.doubt_file(&self.results.jobs[run.job].id);
        } else if let Some(result) =
            run.judge_exit(report, !self.divisions.is_empty(), &self.options)
        {
            self.add_result((run.job, None), result, run.try_number);
            // The job's own failure counts for `fail_fast` too.
            self.take_results(&mut run);
        }
        if run.last_pass.is_due() && (run.is_green() || self.is_last_try(&run)) {
            return self.deferred.push_back(run);
        }
        if !run.last_pass.is_narrowed {
            run.last_pass.forget_skipped_files();
        }
        for (call, held) in run.last_pass.take_in_doubt() {
            self.add_result((run.job, Some(call)), held, run.try_number);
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
            if self.queue.is_empty() && self.deferred.is_empty() {
                return;
            }
            let resources =
                if self.queue.is_empty() { Resources::ALL_GPUS } else { Resources::default() };
            let Some(lease) = self.gpus.lease(resources) else {
                if self.runs.is_empty() {
                    let problem = "too few GPUs are healthy".into();
                    let hint = Some("run it again on another machine".into());
                    self.stop = Some(Stop::Misuse { problem, hint });
                    self.gpus.ran_out = true;
                }
                return;
            };
            if let Some((job, try_number)) = self.queue.pop_front() {
                self.start(job, try_number, lease, now, None);
            } else if let Some(mut run) = self.deferred.pop_front() {
                run.last_pass.is_narrowed = false;
                run.restart.done.retain(|id| run.last_pass.is_done(id));
                self.start(run.job, run.try_number, lease, now, Some(run));
            }
        }
    }

    /// `earlier` is the run of this try that the new one goes on from.
    fn start(
        &mut self,
        job: usize,
        try_number: u32,
        lease: Lease,
        now: Duration,
        earlier: Option<JobRun>,
    ) {
        let worker = self.workers_started;
        self.workers_started += 1;
        let mut run = JobRun::new(worker, self.results.jobs[job].id.clone(), now, &self.options);
        run.last_pass.is_narrowed = self.gpus.narrows(Resources::default());
        let Selection { only, without, .. } = &self.options.selection;
        run.last_pass.is_selection = !without.is_empty() || only.iter().any(|it| it.contains("::"));
        if let Some(earlier) = earlier {
            run.succeed(earlier);
        }
        let spec = JobSpec { job: self.results.jobs[job].clone(), done: run.restart.done.clone() };
        let sharers = self.gpus.sharers(&lease);
        self.results.commands.push(Command::Start {
            worker,
            gpus: lease.gpus.clone(),
            sharers,
            spec,
        });
        run.job = job;
        run.try_number = try_number;
        run.lease = lease;
        self.runs.insert(worker, run);
    }

    /// Reports the jobs that will not run, or not again.
    fn close_queued_jobs(&mut self) {
        while let Some(mut run) = self.deferred.pop_front() {
            for (call, held) in run.last_pass.take_in_doubt() {
                let result = results::not_started(&held.id);
                self.add_result((run.job, Some(call)), result, run.try_number);
            }
            self.results.close(run.job, None);
        }
        while let Some((job, try_number)) = self.queue.pop_front() {
            if try_number == 0 {
                self.add_result((job, None), results::not_started(&self.results.jobs[job].id), 0);
            }
            self.results.close(job, None);
        }
    }
}
