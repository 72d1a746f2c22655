//! What a worker's exit means for its pool, beyond the result that the rule of blame gives.

use gpu_test_process::Exit;
use gpu_test_report::Test;

use super::messages::TEARDOWN;
use super::pools::{PendingTest, Pool, Pools};
use super::sharding::Uncollected;
use super::workers::{Worker, members};
use super::{NO_WORKER, PytestCore};
use crate::Options;
use crate::core::activity::Phase;
use crate::core::blame::{INTERRUPTED, NO_TESTS, TESTS_FAILED, USAGE_ERROR, blame, failed_session};
use crate::core::stop::{Stop, explain_unfinished};
use crate::protocol::{Command, Ending, ExitReport, Scope, WorkerId};

impl PytestCore {
    pub(super) fn on_exit(&mut self, id: WorkerId, report: ExitReport) {
        let may_check = !self.is_interrupted();
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.activity.on_exit(&report.ending, self.now);
        if may_check && let Some(gpus) = self.gpus.suspects(worker, &report) {
            worker.exit_report = Some(report);
            self.commands.push(Command::CheckGpus { worker: id, gpus });
        } else {
            self.judge_exit(id, &report);
        }
    }

    pub(super) fn judge_exit(&mut self, id: WorkerId, report: &ExitReport) {
        let Some(mut worker) = self.remove_worker(id) else { return };
        if let Some((test, result)) = worker.in_doubt.take() {
            self.settle(test, result);
        }
        if let Ending::Exited(Exit::Signal(signal)) = report.ending
            && self.signals.contains(&signal)
        {
            self.stop.get_or_insert(Stop::Signalled { signal });
        }
        let is_blameless = self.note_exit_status(&worker, report);
        if self.has_refused_its_lease(&worker, report) {
            self.pools.get_mut(worker.pool).needs_all_gpus = true;
            return self.defer_refused(worker.pool);
        }
        let reruns_left = worker.reruns_left;
        let pool = worker.pool;
        let was_alone = members(&self.workers, pool).next().is_none();
        let saw_all = self.pools.get(pool).scope == Scope::All && !worker.is_narrowed;
        if saw_all && worker.tests_reported == Some(0) {
            let is_success = !worker.is_dismissed && worker.confirmed_exit_code(report) == Some(0);
            self.allows_no_tests = Some(is_success && self.stop.is_none());
        }
        let exit = WorkerExit {
            worker,
            report,
            options: &self.options,
            is_blameless,
            was_alone,
            suite_has_tests: self.counts.tests_collected > 0,
            restarts: &mut self.counts.restarts,
        };
        match exit.judge(&mut self.pools) {
            Some(Blamed::Test(test, mut result)) => {
                self.prerequisites.failures.fatal.push(test.id.clone());
                explain_unfinished(&mut result, self.stop.as_ref(), NO_WORKER);
                self.settle_with_reruns(test, result, reruns_left);
            }
            Some(Blamed::File(entry)) => self.report_uncollected(entry),
            Some(Blamed::Session(fault)) => self.report_fault(pool, fault),
            Some(Blamed::Setup(stop)) if self.stop.is_none() => self.stop = Some(stop),
            Some(Blamed::Setup(_)) | None => {}
        }
    }

    /// Keeps the exit status of a session that was halted. Returns whether the exit is blameless.
    pub(super) fn note_exit_status(&mut self, worker: &Worker, report: &ExitReport) -> bool {
        let mut is_blameless = report.ending == Ending::Interrupted;
        if let Some(Stop::Halted { worker: halted, exit_code, .. }) = &mut self.stop
            && *halted == worker.id
        {
            *exit_code = worker.confirmed_exit_code(report);
            is_blameless |= exit_code.is_some();
        }
        is_blameless
    }

    pub(super) fn remove_worker(&mut self, id: WorkerId) -> Option<Worker> {
        let mut worker = self.workers.remove(&id)?;
        worker.claim.close(&mut self.pools);
        self.gpus.pool.release(&worker.lease);
        self.hosting.on_worker_ended(id, worker.activity.exit_code.is_some());
        Some(worker)
    }
}

/// What an exit is charged to.
enum Blamed {
    /// The test that was running, with its result.
    Test(PendingTest, Test),
    /// The file or folder that was being collected.
    File(Uncollected),
    /// No test or file: the result stands by itself.
    Session(Test),
    /// The arguments or the interpreter, so no other worker would fare better.
    Setup(Stop),
}

struct WorkerExit<'a> {
    worker: Worker,
    report: &'a ExitReport,
    options: &'a Options,
    /// Whether the worker was interrupted, or its session was ended on purpose.
    is_blameless: bool,
    /// Whether the worker's pool has no other worker.
    was_alone: bool,
    /// Whether any worker has collected a test.
    suite_has_tests: bool,
    /// The suite's count of the exits that `max_restarts` limits.
    restarts: &'a mut u32,
}

impl WorkerExit<'_> {
    /// Updates the worker's pool, and returns what is to be reported.
    fn judge(mut self, pools: &mut Pools) -> Option<Blamed> {
        let pool = self.worker.pool;
        if self.worker.has_started_a_test {
            pools.get_mut(pool).failed_starts = 0;
        }
        pools.get_mut(pool).owes_exit_status =
            self.worker.is_dismissed || self.worker.confirmed_exit_code(self.report).is_none();
        let test = self.worker.test.take();
        if self.worker.lost_gpu_context && test.is_none() {
            return self.after_lost_context().map(Blamed::Session);
        }
        if self.worker.is_dismissed {
            pools.give_back(test?);
            return None;
        }
        let activity = &mut self.worker.activity;
        let mut result = blame(activity, self.report, self.is_blameless, &self.options.root)?;
        // Only the time of a test is worth a place in the results.
        if test.is_none() {
            result.last.duration = 0.0;
        }
        if let Some(test) = test {
            *self.restarts += u32::from(!self.is_blameless);
            result.last.worker = Some(self.worker.id);
            return Some(Blamed::Test(test, result));
        }
        if self.is_blameless {
            // What the worker left undone is reported from its pool, as the suite ends.
            None
        } else if activity.has_collected() {
            self.after_collection(pools.get_mut(pool), result).map(Blamed::Session)
        } else if pools.is_narrow_retry(pool) {
            pools.widen(pool);
            None
        } else {
            self.before_collection(pools.get_mut(pool), result)
        }
    }

    /// A process that has lost its GPU context may well crash as it exits, which does not count. But it
    /// has to get through its shared teardowns, and if its session comes to an end, that has to be a clean one.
    fn after_lost_context(mut self) -> Option<Test> {
        let activity = &mut self.worker.activity;
        if activity.shared_teardown.is_some() {
            let mut result = blame(activity, self.report, self.is_blameless, &self.options.root)?;
            result.id = TEARDOWN.into();
            return Some(result);
        }
        let status = self.worker.confirmed_exit_code(self.report);
        let is_explained = |code| code == 0 || (code == TESTS_FAILED && self.worker.saw_failure);
        let unexplained = status.filter(|&code| !is_explained(code));
        self.worker
            .late_teardown
            .or(unexplained.map(|code| failed_session(code, &self.report.output)))
    }

    fn after_collection(self, pool: &mut Pool, result: Test) -> Option<Test> {
        let activity = &self.worker.activity;
        if activity.phase != Phase::Exiting {
            *self.restarts += 1;
            pool.count_failed_start(&self.worker);
            return Some(result);
        }
        match self.worker.confirmed_exit_code(self.report) {
            Some(0) => None,
            Some(NO_TESTS) if !self.suite_has_tests => None,
            // A script's pytest gives the second status if a file cannot be collected.
            Some(TESTS_FAILED | INTERRUPTED) if self.worker.saw_failure => None,
            Some(code) if activity.internal_error.is_none() => {
                Some(failed_session(code, &self.report.output))
            }
            _ => Some(result),
        }
    }

    fn before_collection(self, pool: &mut Pool, mut result: Test) -> Option<Blamed> {
        // Where a file's worker collects every file, another one may be at fault.
        let has_no_other_file = |pool: &Pool| match &pool.scope {
            Scope::File(file) => !pool.collects_all || pool.skip.contains(&file.path),
            _ => false,
        };
        let is_usage_error = self.worker.activity.exit_code == Some(USAGE_ERROR);
        if let Some(location) = self.worker.activity.location().filter(|_| !is_usage_error) {
            *self.restarts += u32::from(!pool.skip.contains(&location.path));
            pool.skip.push(location.path.clone());
            pool.is_abandoned |= has_no_other_file(pool);
            return Some(Blamed::File(Uncollected { result, file: Some(location.path.clone()) }));
        }
        if is_usage_error && !self.worker.uncollected.is_empty() {
            // An argument names a test in a file that cannot be collected. The other files can still run.
            pool.count_failed_start(&self.worker);
            pool.skip.extend(self.worker.uncollected);
            pool.is_abandoned |= has_no_other_file(pool);
            return None;
        }
        if let Some(stop) = self.misuse(pool) {
            return Some(Blamed::Setup(stop));
        }
        pool.is_abandoned |= !pool.is_collected && self.was_alone;
        pool.count_failed_start(&self.worker);
        let Some(location) = pool.uncollected_location() else {
            result.id = "(start-up)".into();
            return Some(Blamed::Session(result));
        };
        result.id.clone_from(&location.id);
        Some(Blamed::File(Uncollected { result, file: Some(location.path.clone()) }))
    }

    /// Returns a reason to stop if the exit shows that the arguments or the interpreter are wrong.
    fn misuse(&self, pool: &Pool) -> Option<Stop> {
        let output = self.report.output.trim();
        let python = self.options.python.display();
        let activity = &self.worker.activity;
        let mut hint = None;
        let problem = match (&self.report.ending, activity.exit_code) {
            _ if pool.is_collected || matches!(pool.scope, Scope::Listing(Some(_))) => return None,
            (_, Some(USAGE_ERROR)) => format!("pytest could not start\n{output}"),
            _ if self.worker.id > 0 => return None,
            (Ending::NotStarted { error }, _) => {
                hint = Some("give the path of a Python interpreter".into());
                error.clone()
            }
            (Ending::Exited(exit @ Exit::Code(_)), None) if activity.phase == Phase::Starting => {
                hint = Some("it must be Python 3.7 or later, with pytest installed".into());
                format!("{python} ended with {exit} before pytest had started\n{output}")
            }
            (_, Some(0)) => format!("pytest ended without collecting tests\n{output}"),
            _ => return None,
        };
        Some(Stop::Misuse { problem: problem.trim_end().into(), hint })
    }
}
