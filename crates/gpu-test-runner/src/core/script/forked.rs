//! Takes the results of a forked call, which has a core of its own, into those of its job.

use std::collections::HashMap;
use std::time::Duration;

use gpu_test_report::{Outcome, Status, Test};

use super::ScriptCore;
use super::run::JobRun;
use crate::core::blame::{self, INTERRUPTED, NO_TESTS, SESSION, USAGE_ERROR};
use crate::core::stop::Stop;
use crate::protocol::{CallUpdate, Command, SessionId, WorkerId};
use crate::{Event, Summary, Work};

#[derive(Default)]
pub(super) struct ForkedCall {
    /// Whether the call's own clocks are running, so that the job's must not.
    pub(super) is_busy: bool,
    /// The call's index within its run.
    index: usize,
    start: Duration,
    /// The suite's number for each of the call's workers.
    workers: HashMap<WorkerId, WorkerId>,
    /// Whether one of the call's results keeps the suite from passing.
    is_red: bool,
}

impl ScriptCore {
    pub(super) fn on_forked(&mut self, run: &mut JobRun, session: SessionId, update: CallUpdate) {
        // A session that is refused never begins, and gets its index once it is watched. If each rank used
        // one up here, the index of their call would depend on their order, and a retry would not find it.
        match (update, run.forked.remove(&session)) {
            (CallUpdate::Began, _) => {
                let index = run.next_call_index();
                let call =
                    ForkedCall { is_busy: true, index, start: run.now, ..ForkedCall::default() };
                run.forked.insert(session, call);
            }
            (CallUpdate::Returned, call) => {
                run.forked
                    .extend(call.map(|call| (session, ForkedCall { is_busy: false, ..call })));
            }
            (CallUpdate::Event(event), None) => self.pass_on(event),
            (CallUpdate::Event(event), Some(mut call)) => {
                self.on_call_event(run, &mut call, event);
                run.forked.insert(session, call);
            }
            (CallUpdate::Ended { summary, exit_code }, call) => {
                if let Some((summary, call)) = summary.zip(call) {
                    self.on_call_ended(run, &call, *summary, exit_code);
                }
                run.has_collected |= exit_code.is_some();
                run.resume(session);
            }
        }
    }

    fn pass_on(&mut self, event: Event) {
        let is_repeat =
            matches!(&event, Event::Warning(text) if !self.warnings.insert(text.clone()));
        if !is_repeat {
            self.results.commands.push(Command::Emit(event));
        }
    }

    fn on_call_event(&mut self, run: &mut JobRun, call: &mut ForkedCall, mut event: Event) {
        let origin = (run.job, Some(call.index));
        let offset = call.start.as_secs_f64();
        let mut renumber = |worker: &mut WorkerId| {
            *worker = *call.workers.entry(*worker).or_insert_with(|| {
                self.workers_started += 1;
                self.workers_started - 1
            });
        };
        if let Event::Retrying(test) | Event::Finished(test) = &mut event {
            for attempt in test.attempts_mut() {
                attempt.start = attempt.start.map(|start| start + offset);
                attempt.worker.iter_mut().for_each(&mut renumber);
            }
        } else if let Event::Worker(worker) = &mut event {
            worker.start += offset;
            renumber(&mut worker.number);
        } else if let Event::Voided { worker, .. } = &mut event {
            renumber(worker);
        }
        match event {
            Event::Collected(ids) => self.results.announce(origin, ids),
            Event::Divided { split, .. } => {
                self.divisions.add(self.results.call_number(origin), split);
            }
            Event::CutFile { file, digest } => {
                self.divisions.add_cut_file(self.results.call_number(origin), &file, digest);
            }
            Event::Finished(test) => {
                call.is_red |= test.is_red();
                // The call has used up the test's retries.
                run.has_no_excuse |= test.fails() && test.attempts > 1;
                run.add_result(call.index, *test);
            }
            Event::Debugging => {
                self.options.deadline = None;
                self.results.commands.push(Command::Emit(event));
            }
            event => self.pass_on(event),
        }
    }

    /// Holds the call to its verdict, which the script may ignore.
    fn on_call_ended(
        &mut self,
        run: &mut JobRun,
        call: &ForkedCall,
        summary: Summary,
        exit_code: Option<i32>,
    ) {
        self.gpus.withdraw_ids(&summary.withdrawn);
        let reason = summary.reason.unwrap_or_else(|| "the session did not finish".into());
        let is_refusal = match exit_code {
            Some(INTERRUPTED) => !run.saw_failure,
            Some(USAGE_ERROR) => self.options.work == Work::Pytest,
            _ => false,
        };
        if summary.out_of_resources {
            self.stop.get_or_insert(Stop::Shortage { reason: reason.clone() });
        } else if summary.out_of_gpus {
            self.gpus.ran_out = true;
            self.stop.get_or_insert(Stop::Misuse { problem: reason.clone(), hint: summary.hint });
        } else if summary.status == Status::Error && is_refusal {
            run.refusal.get_or_insert(reason.clone());
        }
        if summary.status == Status::Passed || call.is_red {
            return;
        }
        let mut result = Test::error(SESSION, reason);
        if exit_code == Some(NO_TESTS) {
            result = blame::failed_session(NO_TESTS, "");
        } else if self.stop.is_some() && summary.status == Status::Cancelled {
            result.last.outcome = Outcome::Unfinished;
        }
        run.add_result(call.index, result);
    }
}
