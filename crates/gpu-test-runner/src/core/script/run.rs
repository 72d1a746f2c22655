//! One run of one job: its sessions, their clocks, and what the job's exit means.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Cause, Outcome, Split, Test, one_line};

use super::call::Call;
use super::forked::ForkedCall;
use super::last_pass::LastPass;
use super::restart::Restart;
use crate::core::activity::{Activity, Alarm, Phase, SHORTEST_START};
use crate::core::blame::{self, INTERRUPTED, NO_TESTS, SESSION, USAGE_ERROR};
use crate::core::{quarantine, results};
use crate::gpu::Lease;
use crate::protocol::{
    Command, Ending, ExitReport, Job, JobCommand, JobRequest, Progress, Role, SessionId,
    SessionUpdate, UnreportedFailure, WorkerId,
};
use crate::{Event, Options, Work};

/// The other ranks may wait for ever for one that failed, so its traceback waits only this long.
const WAIT_FOR_RANKS: Duration = Duration::from_secs(3);

/// A failure on one rank, which is shown at `due` if the other ranks have not reported by then.
struct PendingFailure {
    due: Duration,
    call: usize,
    test: String,
    details: String,
}

#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct JobRun {
    pub(super) job: usize,
    /// Counts from 0.
    pub(super) try_number: u32,
    pub(super) lease: Lease,
    /// The tests that each call has announced since the core last looked.
    pub(super) announced: Vec<(usize, Vec<String>)>,
    /// How shards divide each watched call that has said so since the core last looked.
    pub(super) assigned: Vec<(usize, Split)>,
    /// The commands that have come up since the core last looked.
    pub(super) commands: Vec<JobCommand>,
    /// Whether anything outside the quarantine has failed.
    pub(super) saw_failure: bool,
    /// Whether a session or a shared fixture has failed, which no retry excuses.
    pub(super) has_no_excuse: bool,
    /// Whether a forked call has ended, if perhaps with no tests.
    pub(super) has_collected: bool,
    /// Why a pytest would not run its tests: bad usage, or `pytest.exit` with code 2.
    pub(super) refusal: Option<String>,
    pub(super) forked: HashMap<SessionId, ForkedCall>,
    pub(super) restart: Restart,
    pub(super) last_pass: LastPass,
    pub(super) now: Duration,
    worker: WorkerId,
    /// The id of the job's own result.
    id: String,
    start: Duration,
    /// The clock of the job's own process, which runs only while no session is at work.
    activity: Activity,
    /// The watched calls, by their indexes among all of the run's calls.
    calls: BTreeMap<usize, Call>,
    call_count: usize,
    call_of: HashMap<SessionId, usize>,
    /// The results that have come since the core last looked, each with its call.
    results: Vec<(usize, Test)>,
    /// Each test that has begun, with its call. Every rank says so, and the first counts.
    started: HashSet<(usize, String)>,
    pending_failures: Vec<PendingFailure>,
    /// The reasons that sessions gave to `pytest.exit`.
    exit_reasons: HashMap<SessionId, String>,
    /// Each pair of an outcome and a cause that a result has had.
    seen: Vec<(Outcome, Option<Cause>)>,
    /// The ids of the failures that the quarantine covers.
    quarantined: Vec<String>,
}

impl JobRun {
    pub(super) fn new(worker: WorkerId, id: String, now: Duration, options: &Options) -> Self {
        let mut activity = Activity::new(match options.work {
            Work::Scripts(_) => options.timeout,
            Work::Pytest => options.timeout.map(|limit| limit.max(SHORTEST_START)),
            Work::Shell(_) => None,
        });
        activity.set_clock_running(true, now);
        Self { worker, id, now, start: now, activity, ..Self::default() }
    }

    /// Takes over what an earlier run of the same try has found, whose unittest died or skipped tests.
    pub(super) fn succeed(&mut self, earlier: Self) {
        self.restart = earlier.restart;
        self.last_pass = earlier.last_pass;
        self.seen = earlier.seen;
        self.saw_failure = earlier.saw_failure;
        self.has_no_excuse = earlier.has_no_excuse;
    }

    pub(super) fn next_call_index(&mut self) -> usize {
        self.call_count += 1;
        self.call_count - 1
    }

    pub(super) fn on_watched(&mut self, id: SessionId, update: SessionUpdate, options: &Options) {
        if !self.call_of.contains_key(&id) {
            // A process that died between connecting and joining has nothing to be blamed for.
            if let SessionUpdate::Exited { .. } = update {
                return;
            }
            // If the request to join was unreadable, the session joins with no role.
            let role = if let SessionUpdate::Joined { role, .. } = &update { role } else { &None };
            self.join(id, role.clone(), options);
        }
        let index = self.call_of[&id];
        let call = self.calls.entry(index).or_default();
        // What a session sends while it is being killed no longer counts.
        if call.session(id).activity.is_killed() && !matches!(update, SessionUpdate::Exited { .. })
        {
            return;
        }
        match update {
            SessionUpdate::Joined { can_resume, .. } => call.can_resume = can_resume,
            SessionUpdate::Assigned { ids, shard } => {
                self.assigned.push((index, Split::of(ids.iter().map(|id| (id.as_str(), shard)))));
            }
            SessionUpdate::Delegated => {
                call.is_controller = true;
                let activity = &mut call.session(id).activity;
                activity.enter(Phase::Exiting, self.now);
                activity.set_clock_running(false, self.now);
            }
            SessionUpdate::Announced { ids } => {
                call.session(id).activity.go_on(Phase::Testing, self.now);
                self.announced.push((index, call.announce(id, ids)));
            }
            SessionUpdate::Progress(message) => self.on_progress(id, message, options),
            SessionUpdate::Exited { report } => call.on_exit(id, &report, self.now, options),
            SessionUpdate::Unreadable { error } => {
                call.record(id, blame::unreadable_message(&error));
                // The message may have been a failure, after which the session waits.
                self.resume(id);
            }
        }
    }

    /// Adds a session to the call that has room for it, or to a new call.
    fn join(&mut self, id: SessionId, role: Option<Role>, options: &Options) {
        let fits = |call: &Call| role.as_ref().is_some_and(|role| call.has_room_for(role));
        let index = self.calls.iter().find(|(_, call)| fits(call)).map(|(&index, _)| index);
        let index = index.unwrap_or_else(|| self.next_call_index());
        let mut activity = Activity::new(options.timeout);
        activity.allow_long_task(self.now);
        self.calls.entry(index).or_default().join(id, role, activity);
        self.call_of.insert(id, index);
    }

    fn on_progress(&mut self, id: SessionId, message: Progress, options: &Options) {
        let now = self.now;
        let index = self.call_of[&id];
        let call = self.calls.entry(index).or_default();
        let session = call.session(id);
        let activity = &mut session.activity;
        match message {
            Progress::Collecting { location } => activity.go_on(Phase::Collecting(location), now),
            Progress::Started { id: test, timeout, .. } => {
                activity.start_test(test.clone(), timeout, now);
                if self.started.insert((index, test.clone())) {
                    self.commands.push(Command::Emit(Event::Started(test)));
                }
            }
            Progress::TimeLimit { seconds } => activity.set_time_limit(seconds, now),
            Progress::Timer { seconds } => activity.set_timer(seconds, now),
            Progress::StateChanged { changes } => activity.state_changes = changes,
            Progress::Failing { attempt } => activity.failure = Some(attempt),
            Progress::SharedTeardown { cause } => activity.shared_teardown = cause,
            Progress::Finished { last, earlier, .. } => {
                let Some(result) = activity.finish_test(last, earlier, now) else { return };
                if !result.outcome.is_failure() {
                    call.record(id, result);
                    return;
                }
                let test = result.id.clone();
                let details = result.details();
                self.saw_failure |= !quarantine::covers(&options.quarantine, &result);
                if call.record(id, result) {
                    let due = now + WAIT_FOR_RANKS;
                    self.pending_failures.push(PendingFailure { due, call: index, test, details });
                }
                self.resume(id);
            }
            Progress::Uncollected { id: file, attempt } => {
                call.record(id, results::started(file, attempt));
            }
            Progress::Halted { reason, by_pytest_exit } => {
                if by_pytest_exit {
                    self.exit_reasons.insert(id, reason.clone());
                }
                call.cut_short.get_or_insert(reason);
            }
            Progress::InternalError { traceback } => {
                let mut result = Test::new(SESSION, Outcome::Error);
                blame::describe_internal_error(&mut result.last, traceback);
                call.record(id, result);
            }
            Progress::Finishing => activity.is_finishing = true,
            Progress::Done { exit_code, will_exit } => {
                session.will_exit = will_exit;
                activity.exit_code = Some(exit_code);
                activity.enter(Phase::Exiting, now);
                activity.set_clock_running(will_exit, now);
                let refusal = match exit_code {
                    INTERRUPTED if !self.saw_failure => self.exit_reasons.remove(&id),
                    USAGE_ERROR if options.work == Work::Pytest && self.started.is_empty() => {
                        Some("pytest could not start".into())
                    }
                    _ => None,
                };
                self.refusal = self.refusal.take().or(refusal);
            }
        }
    }

    /// Starts or stops the clocks that run only while no test does.
    pub(super) fn update_idle_clocks(&mut self) {
        for call in self.calls.values_mut().filter(|call| call.is_xdist()) {
            call.update_idle_clocks(self.now);
        }
        let is_busy =
            self.calls.values().any(Call::is_busy) || self.forked.values().any(|it| it.is_busy);
        self.activity.set_clock_running(!is_busy, self.now);
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        let clocks =
            self.calls.values().filter_map(Call::next_wake).chain(self.activity.next_wake());
        let failures = self.pending_failures.iter().map(|failure| failure.due);
        clocks.chain(failures).min().filter(|_| !self.activity.is_killed())
    }

    pub(super) fn check_clocks(&mut self) {
        if self.activity.is_killed() {
            return;
        }
        let overdue = self.pending_failures.extract_if(.., |failure| failure.due <= self.now);
        for failure in overdue.filter(|failure| self.calls[&failure.call].is_open(&failure.test)) {
            let PendingFailure { test, details, .. } = failure;
            let text = format!("{test} failed on one rank, and others are still in it:\n{details}");
            self.commands.push(Command::Emit(Event::Output(text)));
        }
        for call in self.calls.values_mut() {
            let (slow, kill) = call.check_clocks(self.now, &self.id);
            let worker = self.worker;
            let announce = |(what, notice)| Command::AnnounceSlow { worker, what, notice };
            self.commands.extend(slow.into_iter().map(announce));
            self.commands.extend(kill.map(|request| Command::Send { worker, request }));
        }
        match self.activity.read_clock(self.now) {
            Some(Alarm::Expired { limit }) => self.end(Ending::TimedOut { after: limit }),
            Some(Alarm::Slow(notice)) => {
                let (worker, what) = (self.worker, self.id.clone());
                self.commands.push(Command::AnnounceSlow { worker, what, notice });
            }
            None => {}
        }
    }

    /// Ends the job's processes. A session that waits after a failure is left waiting, so that it
    /// starts no further test.
    pub(super) fn end(&mut self, ending: Ending) {
        self.commands.retain(|command| {
            !matches!(command, Command::Send { request: JobRequest::Resume { .. }, .. })
        });
        if self.activity.mark_killed() {
            self.commands.push(Command::End { worker: self.worker, ending });
        }
    }

    pub(super) fn close_calls(&mut self) {
        self.calls.values_mut().for_each(Call::close);
    }

    /// Holds each call to its exit status, which the script may have ignored. Call this once all
    /// other results have been taken.
    pub(super) fn judge_sessions(&mut self) {
        // xdist gives the status to its controller, and the tests to its workers.
        let has_red_workers = self.calls.values().any(|call| call.is_xdist() && call.is_red);
        for call in self.calls.values_mut() {
            if !(call.is_red || call.is_xdist() || (call.is_controller && has_red_workers)) {
                call.demand_success();
            } else if !call.is_controller && !call.is_xdist() {
                call.demand_success_of_blameless_ranks();
            }
        }
    }

    pub(super) fn has_collected(&self) -> bool {
        self.has_collected || self.calls.values().any(Call::has_collected)
    }

    /// Adds a result for which the quarantine has been decided.
    pub(super) fn add_result(&mut self, call: usize, mut result: Test) {
        let is_of_session = [SESSION, "(between tests)", "(exit)"].contains(&result.id.as_str());
        self.has_no_excuse |= is_of_session || result.shared_cause.is_some();
        self.note_result(&mut result);
        self.results.push((call, result));
    }

    /// The results that have been settled since the core last looked, each with its call.
    pub(super) fn take_results(&mut self, options: &Options) -> Vec<(usize, Test)> {
        let may_restart = matches!(options.work, Work::Scripts(_)) && self.is_only_unittest();
        let mut settled = Vec::new();
        for (&index, call) in &mut self.calls {
            for mut result in std::mem::take(&mut call.results) {
                quarantine::apply(&options.quarantine, options.retries, &mut result);
                call.is_red |= result.is_red();
                let result =
                    if may_restart { self.restart.filter(index, result) } else { Some(result) };
                settled.extend(result.map(|result| (index, result)));
            }
        }
        for (index, result) in settled {
            self.add_result(index, result);
        }
        std::mem::take(&mut self.results)
    }

    /// Call this once the job is over. Returns whether it is to be started again for its other tests.
    pub(super) fn prepare_restart(&mut self, is_allowed: bool) -> bool {
        let has_died = self.calls.values().any(|call| call.has_lost_a_session);
        for (index, result) in
            self.restart.give_up(is_allowed && has_died && self.is_only_unittest())
        {
            self.add_result(index, result);
        }
        self.restart.begin_next_run()
    }

    /// Any other call would be repeated by a restart.
    fn is_only_unittest(&self) -> bool {
        self.calls.values().filter(|call| call.can_resume).count() == self.call_count
    }

    pub(super) fn is_green(&self) -> bool {
        !self.saw_failure && self.seen.iter().all(|&(outcome, _)| outcome != Outcome::Unfinished)
    }

    /// Whether this case of a call's own JUnit file is a failure that the verdict would otherwise lack.
    pub(super) fn lacks_failure(&self, case: &Test) -> bool {
        // pytest names a file `tests.test_a` there.
        let name = case.id.rsplit("::").next().unwrap_or_default();
        let is_it =
            |id: &String| id.ends_with(name) || id.replace('/', ".") == format!("{name}.py");
        case.outcome.is_failure() && !self.saw_failure && !self.quarantined.iter().any(is_it)
    }

    pub(super) fn has_a_pass(&self) -> bool {
        self.seen.iter().any(|&(outcome, _)| outcome == Outcome::Passed)
    }

    /// Whether a file has ended as one does that skips itself, by `sys.exit` or through pytest.
    pub(super) fn has_left_before_tests(&self, ending: &Ending, job: &Job) -> bool {
        let is_skip = match ending {
            Ending::Exited(Exit::Code(0)) => job.has_test_cases && self.call_count == 0,
            Ending::Exited(Exit::Code(NO_TESTS)) => self.call_count > 0,
            _ => false,
        };
        is_skip && !self.saw_failure
    }

    /// Why pytest refused to run, if that decides the suite. A launcher has exit codes of its own,
    /// but a script has to pass pytest's on.
    pub(super) fn refusal(&self, ending: &Ending, options: &Options) -> Option<String> {
        let was_passed_on = *ending == Ending::Exited(Exit::Code(INTERRUPTED));
        self.refusal.clone().filter(|_| options.work == Work::Pytest || was_passed_on)
    }

    /// The job's own result, if the results of its tests do not explain how it ended. `is_divided`
    /// means that other shards have run some of them.
    pub(super) fn judge_exit(
        &mut self,
        report: &ExitReport,
        is_divided: bool,
        options: &Options,
    ) -> Option<Test> {
        let is_pytest = options.work == Work::Pytest;
        let saw_any_failure = self.seen.iter().any(|(outcome, _)| outcome.is_failure());
        let saw_cause = self.seen.iter().any(|(_, cause)| cause.is_some());
        let has_results = !self.seen.is_empty();
        let mut attempt = blame::failure_of(report, "", &options.root);
        let unreported = report.unreported_failure.as_ref();
        let unreported =
            unreported.filter(|it| !(self.saw_failure || (saw_any_failure && it.may_be_a_log)));
        match report.ending {
            Ending::Exited(Exit::Code(0)) if unreported.is_some() => {
                attempt.cause = None;
                attempt.message = unreported.map(|UnreportedFailure { summary, .. }| {
                    format!("exited with 0, but tests that could not report ended with `{summary}`")
                });
            }
            Ending::Exited(Exit::Code(0)) if is_pytest || is_divided => return None,
            Ending::Exited(Exit::Code(0)) | Ending::Interrupted if has_results => return None,
            Ending::Exited(Exit::Code(0)) if self.calls.values().any(Call::is_empty_unittest) => {
                if !options.selection.is_all() {
                    return None;
                }
                attempt = Attempt::new(Outcome::Error);
                attempt.message = Some("none of its tests was run".into());
            }
            Ending::Exited(Exit::Code(0)) => attempt = Attempt::new(Outcome::Passed),
            Ending::Interrupted => {
                attempt.outcome = Outcome::Unfinished;
                attempt.message = None;
            }
            Ending::Exited(Exit::Code(_)) if self.saw_failure => return None,
            Ending::Exited(exit @ Exit::Code(_)) => {
                let last = report.output.lines().rfind(|line| line.contains(char::is_alphanumeric));
                let last = last.map(|line| format!(": {}", one_line(line.trim(), 200)));
                attempt.cause = None;
                attempt.message = Some(format!("ended with {exit}{}", last.unwrap_or_default()));
            }
            // A session's crash or timeout explains this end, unless quarantine would hide it.
            _ if saw_cause && (self.saw_failure || !saw_any_failure) => return None,
            _ => {}
        }
        attempt.start = Some(self.start.as_secs_f64());
        attempt.duration = self.now.saturating_sub(self.start).as_secs_f64();
        let mut result = results::started(self.id.clone(), attempt);
        // As in any other session, a crash that comes once a forked call has ended is no test's.
        let is_outside_tests = self.has_collected && result.cause == Some(Cause::Crash);
        self.has_no_excuse |= is_outside_tests;
        // A shell command's text is no test's id, so a pattern of the quarantine must not match it.
        if !is_outside_tests && !matches!(options.work, Work::Shell(_)) {
            quarantine::apply(&options.quarantine, options.retries, &mut result);
        }
        self.note_result(&mut result);
        Some(result)
    }

    fn note_result(&mut self, result: &mut Test) {
        result.last.worker.get_or_insert(self.worker);
        self.saw_failure |= result.fails();
        if result.quarantined && result.outcome.is_failure() {
            self.quarantined.push(result.id.clone());
        }
        if !self.seen.contains(&(result.outcome, result.cause)) {
            self.seen.push((result.outcome, result.cause));
        }
    }

    pub(super) fn resume(&mut self, session: SessionId) {
        if !self.activity.is_killed() {
            let request = JobRequest::Resume { session };
            self.commands.push(Command::Send { worker: self.worker, request });
        }
    }
}
