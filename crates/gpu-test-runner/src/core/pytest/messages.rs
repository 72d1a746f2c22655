//! What the core does with each message from a worker.

use gpu_test_report::{Attempt, Cause, Test};

use super::PytestCore;
use super::leases::{Request, narrow_view};
use super::sharding::Uncollected;
use crate::Event;
use crate::core::activity::Phase;
use crate::core::stop::Stop;
use crate::core::{blame, quarantine, results};
use crate::protocol::{Command, Control, Ending, Instruction, Progress, WorkerId, WorkerUpdate};

/// The id of an error in fixtures that were left up for a test that never came.
pub(super) const TEARDOWN: &str = "(teardown)";

impl PytestCore {
    pub(super) fn on_update(&mut self, id: WorkerId, update: WorkerUpdate) {
        if let WorkerUpdate::Progress(Progress::Done { will_exit: false, .. }) = update {
            self.commands.push(Command::Send { worker: id, request: Instruction::Return {} });
        }
        if self.is_controller(id) {
            return self.on_controller_update(update);
        }
        let Some(worker) = self.workers.get_mut(&id).filter(|worker| !worker.has_timed_out) else {
            return;
        };
        // What a dismissed worker does on its way out must not count: its test will run again.
        if worker.is_dismissed {
            let mut answer = |request| self.commands.push(Command::Send { worker: id, request });
            match update {
                WorkerUpdate::Control(Control::Selecting) => {
                    answer(Instruction::Select { tests: Vec::new() });
                }
                WorkerUpdate::Control(Control::Ready | Control::Controlling) => {
                    answer(Instruction::Stop {});
                }
                WorkerUpdate::Control(Control::Leaving) => {
                    answer(Instruction::Conclude { host: None });
                }
                // The tests of a worker that lost its GPU context do count, and so does its session.
                _ if !worker.lost_gpu_context => {}
                WorkerUpdate::Control(Control::TeardownFailed { attempt }) => {
                    worker.late_teardown = Some(results::started(TEARDOWN.into(), attempt));
                }
                WorkerUpdate::Progress(Progress::SharedTeardown { cause }) => {
                    worker.on_late_teardown(cause, self.options.timeout, self.now);
                }
                WorkerUpdate::Progress(Progress::Done { exit_code, .. }) => {
                    worker.activity.exit_code = Some(exit_code);
                }
                _ => {}
            }
            return;
        }
        let lacks_config = self.config.is_none()
            && matches!(
                update,
                WorkerUpdate::Control(
                    Control::Controlling | Control::Listed { .. } | Control::Collected { .. }
                )
            );
        if lacks_config || !worker.expects(&update) {
            return self.on_lost_message(id, "it does not follow from the one before");
        }
        match update {
            WorkerUpdate::Spawned => worker.activity.allow_long_task(self.now),
            WorkerUpdate::Progress(progress) => self.on_progress(id, progress),
            WorkerUpdate::Control(control) => self.on_control(id, control),
            WorkerUpdate::Unreadable { error } => self.on_lost_message(id, &error),
        }
    }

    /// With a message lost, later ones could be taken for the wrong test. So this ends the worker.
    fn on_lost_message(&mut self, id: WorkerId, error: &str) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.dismiss(self.now);
        self.commands.extend(worker.kill(Ending::Interrupted));
        self.counts.restarts += 1;
        let pool = worker.pool;
        self.pools.get_mut(pool).count_failed_start(worker);
        let fault = blame::unreadable_message(error);
        if let Some(test) = worker.test.take() {
            let mut result = results::started(test.id.clone(), fault.last.clone());
            result.last.worker = Some(id);
            self.settle(test, result);
        }
        self.report_fault(pool, fault);
    }

    fn on_control(&mut self, id: WorkerId, message: Control) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let pool = worker.pool;
        let is_among_first = self.hosting.has_controller() && id <= self.pools.slots;
        match &message {
            Control::Listed { .. } => worker.tests_reported = Some(0),
            Control::Collected { tests, .. } => worker.tests_reported = Some(tests.len()),
            _ => {}
        }
        match message {
            Control::Refused { problem, hint } => {
                self.stop.get_or_insert(Stop::Misuse { problem, hint: Some(hint) });
                worker.dismiss(self.now);
            }
            Control::Configured(config) if self.config.is_none() => {
                self.commands.extend(self.reuse.heed(&config).map(Command::Emit));
                self.config = Some(config);
            }
            Control::JudgesATotal => {
                self.commands.extend(self.sharding.keep_call_whole().map(Command::Emit));
                let why = "`max_warnings` would lack their warnings";
                self.commands.extend(self.reuse.give_up(why).map(Command::Emit));
            }
            Control::Controlling => self.on_controlling(id),
            Control::Collected { tests, .. } if self.pools.is_narrow_retry(pool) => {
                let wanted = self.pools.get(pool).queue.front().map(|test| &test.id);
                if !tests.iter().any(|test| Some(&test.id) == wanted) {
                    self.pools.widen(pool);
                    worker.dismiss(self.now);
                }
            }
            Control::Collected { tests, .. } if worker.is_narrowed => {
                worker.narrow_view = Some(narrow_view(tests));
            }
            // A retry of one file alone would not be the same test without that conftest.
            Control::HasOutsideConftest => self.pools.get_mut(pool).collects_all = true,
            Control::NeedsAllFiles => {
                self.pools.widen(pool);
                worker.dismiss(self.now);
            }
            Control::FoundLastFailure => self.spare_files = None,
            Control::Listed { files, spare, folders, filters, .. }
                if !self.pools.get(pool).is_collected =>
            {
                self.sharding.filters = filters;
                if let Some(spare_files) = &mut self.spare_files {
                    spare_files.extend(spare);
                }
                self.add_listing(pool, files, folders);
            }
            Control::Collected { files, tests } if !self.pools.get(pool).is_collected => {
                if pool == 0 && is_among_first {
                    self.first_collection = tests.iter().map(|test| test.id.clone()).collect();
                }
                self.add_tests(pool, files, tests);
            }
            // A worker that replaces another may find more, since tests can write files.
            Control::Collected { tests, .. } if pool == 0 && is_among_first => {
                if let Some(test) = tests.iter().find(|it| !self.first_collection.contains(&it.id))
                {
                    let fault = blame::different_collections(&test.id);
                    self.report_uncollected(Uncollected { result: fault, file: None });
                }
            }
            // Only the first worker to send these decides, and the rest is not for the scheduler.
            Control::Configured(_)
            | Control::Listed { .. }
            | Control::Collected { .. }
            | Control::NodeConfigured { .. }
            | Control::Hosting
            | Control::NothingToRun
            | Control::WarningsCounted(_) => {}
            Control::Selecting => self.on_request(id, Request::Selection),
            Control::Ready => self.on_request(id, Request::Tests),
            Control::RerunsLeft { count } => worker.reruns_left = count,
            Control::Debugging => self.on_debugging(id),
            Control::Leaving => self.on_leaving(id),
            Control::GpuContextLost => {
                worker.lost_gpu_context = true;
                worker.dismiss(self.now);
                self.counts.restarts += 1;
            }
            Control::SnapshotStale { reason } => {
                worker.dismiss(self.now);
                self.pools.get_mut(pool).is_cold = true;
                let note = format!("worker {id} gives way to a cold one: {reason}");
                self.commands.push(Command::Emit(Event::Note(note)));
            }
            Control::TeardownFailed { attempt } => {
                worker.saw_failure = true;
                self.report_teardown(attempt);
            }
        }
    }

    fn on_debugging(&mut self, id: WorkerId) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.activity.mark_debugged();
        self.options.deadline = None;
        self.commands.push(Command::Emit(Event::Debugging));
        self.commands.push(Command::Send { worker: id, request: Instruction::Debug {} });
    }

    /// For a result that does not count. A failure that other tests may be behind still stands.
    pub(super) fn report_shared_teardown(&mut self, result: Test) {
        if result.shared_cause.is_some() {
            self.report_teardown(result.last);
        }
    }

    /// Every worker is likely to have the same fault, so only the first is reported.
    fn report_teardown(&mut self, mut attempt: Attempt) {
        attempt.worker = None;
        if self.results.reserve_id(TEARDOWN) {
            self.report_unexcused(results::started(TEARDOWN.into(), attempt));
        }
    }

    fn on_progress(&mut self, id: WorkerId, message: Progress) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let now = self.now;
        let activity = &mut worker.activity;
        let is_quarantined = |id: &str| quarantine::holds(&self.options.quarantine, id);
        let is_narrow_retry = self.pools.is_narrow_retry(worker.pool);
        let is_narrowed_and_collecting = worker.is_narrowed && worker.tests_reported.is_none();
        match message {
            Progress::Collecting { location } => activity.enter(Phase::Collecting(location), now),
            // What a lease keeps from being collected runs in the last pass.
            Progress::Uncollected { .. } | Progress::Halted { by_pytest_exit: true, .. }
                if is_narrowed_and_collecting => {}
            // A narrow retry that cannot collect its file is widened, and fails nothing.
            Progress::Uncollected { id, attempt }
                if is_narrow_retry && worker.claim.is_waiting() =>
            {
                worker.saw_failure |= attempt.outcome.is_failure() && !is_quarantined(&id);
            }
            Progress::Uncollected { id, attempt } => {
                let file = activity.location().map(|location| location.path.clone());
                if attempt.outcome.is_failure() {
                    worker.uncollected.extend(file.clone());
                    worker.saw_failure |= !is_quarantined(&id);
                }
                let mut result = results::started(id, attempt);
                self.gpus.pool.doubt_skip(&mut result, false);
                self.report_uncollected(Uncollected { result, file });
            }
            Progress::Started { id: test_id, line, timeout } => {
                let Some(mut test) = worker.claim.start_next() else { return };
                worker.has_instruction = false;
                // A worker's first test pays for imports and for the session's fixtures.
                let learned = self.options.limit_of(&test.id).filter(|_| worker.has_started_a_test);
                activity.start_test(test.id.clone(), timeout.or(learned), self.now);
                test.line = line;
                worker.test = Some(test);
                worker.has_started_a_test = true;
                worker.reruns_left = 0;
                self.commands.push(Command::Emit(Event::Started(test_id)));
            }
            Progress::TimeLimit { seconds } => activity.set_time_limit(seconds, self.now),
            Progress::Timer { seconds } => activity.set_timer(seconds, self.now),
            Progress::StateChanged { changes } => activity.state_changes = changes,
            Progress::Failing { attempt } => activity.failure = Some(attempt),
            Progress::SharedTeardown { cause } => activity.shared_teardown = cause,
            Progress::Finished { last, earlier, unmet, lack } => {
                let result = activity.finish_test(last, earlier, self.now);
                let Some((test, mut result)) = worker.test.take().zip(result) else { return };
                result.last.worker = Some(id);
                let may_be_excused =
                    self.options.retries > 0 || is_quarantined(&result.id) || lack.is_some();
                worker.saw_failure |= result.outcome.is_failure() && !may_be_excused;
                if result.cause == Some(Cause::Device) {
                    self.prerequisites.failures.fatal.push(result.id.clone());
                }
                if self.gpus.is_in_doubt(worker, &result) {
                    worker.in_doubt = Some((test, result));
                } else if let Some(resources) = self.resources_for_rerun(&test, &result, lack) {
                    self.pools.defer(test, resources);
                    self.report_shared_teardown(result);
                } else if unmet.is_empty() {
                    self.gpus.pool.doubt_skip(&mut result, test.has_met_a_sick_gpu);
                    self.settle(test, result);
                } else {
                    self.prerequisites.hold(test, result, unmet);
                }
            }
            Progress::Halted { reason, by_pytest_exit } => {
                activity.enter(Phase::Exiting, self.now);
                let stop = Stop::Halted { reason, worker: id, by_pytest_exit, exit_code: None };
                self.stop.get_or_insert(stop);
            }
            Progress::InternalError { traceback } => activity.internal_error = Some(traceback),
            Progress::Finishing => activity.is_finishing = true,
            Progress::Done { exit_code, will_exit } => {
                activity.exit_code = Some(exit_code);
                activity.restart_clock(self.now, self.options.timeout);
                activity.set_clock_running(will_exit, self.now);
            }
        }
    }
}
