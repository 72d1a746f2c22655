//! A watched call of pytest or unittest: a lone session, the ranks of a launch, or xdist's workers.
//!
//! A test is *open* until no session owes a report on it, and then it is *settled*, once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use gpu_test_report::{Cause, Outcome, Test};

use super::ranks::{RankResult, merge};
use crate::Options;
use crate::core::activity::{Activity, Alarm, Phase};
use crate::core::blame::{SESSION, TESTS_FAILED, blame, failed_session};
use crate::core::results;
use crate::protocol::{Ending, ExitReport, JobRequest, Notice, Role, SessionId};

#[derive(Default)]
pub(super) struct Session {
    pub(super) activity: Activity,
    /// Whether the process should exit once the session is done.
    pub(super) will_exit: bool,
    rank: Option<u32>,
    /// The tests that the session has yet to report on. `None` until it has announced its tests.
    owed: Option<HashSet<String>>,
    has_failed: bool,
    has_exited: bool,
    /// The last that the session printed, once it has exited.
    output: String,
}

impl Session {
    fn may_owe(&self, id: &str) -> bool {
        self.owed.as_ref().is_none_or(|owed| owed.contains(id))
    }

    fn is_between_tests(&self) -> bool {
        self.activity.phase == Phase::Testing && self.activity.running.is_none()
    }

    fn is_at_work(&self) -> bool {
        !self.has_exited && self.activity.phase != Phase::Exiting
    }
}

#[derive(Default)]
pub(super) struct Call {
    /// Why tests are left unfinished, if that is known.
    pub(super) cut_short: Option<String>,
    /// Whether the call is xdist's controller, whose workers make up another call.
    pub(super) is_controller: bool,
    /// Whether the call is unittest's, in the job's own process.
    pub(super) can_resume: bool,
    /// Whether one of the call's results keeps the suite from passing.
    pub(super) is_red: bool,
    role: Option<Role>,
    sessions: BTreeMap<SessionId, Session>,
    /// Each open test's position in the order of first mention, and the reports so far.
    open: HashMap<String, (usize, Vec<RankResult>)>,
    /// Whether each settled test failed.
    settled: HashMap<String, bool>,
    /// What the session whose clock ran out was doing, as [`Activity::subject`] names it.
    overdue: Option<String>,
    /// What was last announced as slow, and how far its notices have come.
    announced: Option<(String, u32)>,
    /// Whether a session has died, so that any other ranks cannot go on.
    pub(super) has_lost_a_session: bool,
    /// The tests that have been settled since the run last looked.
    pub(super) results: Vec<Test>,
}

impl Call {
    pub(super) fn has_room_for(&self, role: &Role) -> bool {
        match (&self.role, role) {
            (Some(Role::Rank { launch: ours, size, .. }), Role::Rank { launch, rank, .. }) => {
                let is_taken = self.sessions.values().any(|session| session.rank == Some(*rank));
                ours == launch && self.sessions.len() < *size && !is_taken
            }
            (ours, _) => ours.as_ref() == Some(role),
        }
    }

    pub(super) fn join(&mut self, id: SessionId, role: Option<Role>, activity: Activity) {
        let rank = if let Some(Role::Rank { rank, .. }) = role { Some(rank) } else { None };
        self.sessions.insert(id, Session { activity, rank, ..Session::default() });
        self.role = role;
    }

    pub(super) fn session(&mut self, id: SessionId) -> &mut Session {
        self.sessions.entry(id).or_default()
    }

    /// Notes the tests that a session is going to run. Returns the ids that are new to the call.
    pub(super) fn announce(&mut self, id: SessionId, mut tests: Vec<String>) -> Vec<String> {
        self.session(id).owed = Some(tests.iter().cloned().collect());
        tests.retain(|test| !self.settled.contains_key(test) && !self.is_open(test));
        for test in &tests {
            self.reports_on(test);
        }
        self.settle_open(Self::is_due);
        tests
    }

    /// Adds a session's result for a test. Returns whether other ranks have yet to report on it.
    pub(super) fn record(&mut self, id: SessionId, mut result: Test) -> bool {
        let Some(session) = self.sessions.get_mut(&id) else { return false };
        if let Some(owed) = &mut session.owed {
            owed.remove(&result.id);
        }
        session.has_failed |= result.outcome.is_failure();
        let rank = session.rank;
        // A test cannot be blamed for failing if a rank that it needs died before reaching it.
        let lacks_a_rank = self.has_lost_a_session
            && self.sessions.values().any(|other| other.has_exited && other.may_owe(&result.id));
        if result.outcome.is_failure() && lacks_a_rank {
            result.last.outcome = Outcome::Unfinished;
            result.last.message.clone_from(&self.cut_short);
        }
        // A second result for a settled test counts only if a failure would otherwise be lost.
        while let Some(&has_failed) = self.settled.get(&result.id) {
            if has_failed || !result.outcome.is_failure() {
                return false;
            }
            result.id.push_str(" #2");
        }
        let test = result.id.clone();
        self.reports_on(&test).push(RankResult { rank, result });
        if self.is_due(&test) {
            self.settle(&test);
        }
        self.is_open(&test)
    }

    pub(super) fn is_open(&self, test: &str) -> bool {
        self.open.contains_key(test)
    }

    pub(super) fn on_exit(
        &mut self,
        id: SessionId,
        report: &ExitReport,
        now: Duration,
        options: &Options,
    ) {
        let is_collateral = self.is_collateral(id, &report.ending);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        // A session that is done while in a test was cut short, as by `pytest.exit`.
        let is_clean = session.activity.running.is_some()
            || matches!(report.ending, Ending::Vanished { signal: None } | Ending::Exited(_));
        session.has_exited = true;
        session.activity.on_exit(&report.ending, now);
        if session.activity.exit_code != Some(0) {
            session.output.clone_from(&report.output);
        }
        let is_expected = is_clean && session.activity.exit_code.is_some();
        let is_blameless = is_expected || is_collateral || report.ending == Ending::Interrupted;
        if let Some(mut result) = blame(&mut session.activity, report, is_blameless, &options.root)
        {
            if !is_blameless {
                let who = session.rank.map_or("the process".into(), |rank| format!("rank {rank}"));
                let how = if result.cause == Some(Cause::Timeout) { "timed out" } else { "died" };
                self.cut_short.get_or_insert(format!("{who} {how} in {}", result.id));
            } else if result.outcome == Outcome::Unfinished {
                result.last.message.clone_from(&self.cut_short);
            }
            self.record(id, result);
            self.has_lost_a_session |= !is_blameless && !self.is_xdist();
        }
        self.settle_open(Self::is_due);
    }

    /// Whether any session is at work, or is expected to exit.
    pub(super) fn is_busy(&self) -> bool {
        let mut sessions = self.sessions.values().filter(|session| !session.has_exited);
        sessions.any(|session| session.is_at_work() || session.will_exit)
    }

    /// An xdist worker may sit between tests for as long as another is at work.
    pub(super) fn update_idle_clocks(&mut self, now: Duration) {
        let mut at_work = self.sessions.values().filter(|session| session.is_at_work());
        let all_idle = at_work.all(Session::is_between_tests);
        for session in self.sessions.values_mut().filter(|session| session.is_between_tests()) {
            session.activity.set_clock_running(all_idle, now);
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        self.sessions.values().filter_map(|session| session.activity.next_wake()).min()
    }

    /// Returns what is slow, and the request to kill the overdue ones.
    pub(super) fn check_clocks(
        &mut self,
        now: Duration,
        job: &str,
    ) -> (Vec<(String, Notice)>, Option<JobRequest>) {
        let mut slow = Vec::new();
        let mut expired = Vec::new();
        for (&id, Session { activity, .. }) in &mut self.sessions {
            match (activity.next_wake(), activity.read_clock(now)) {
                (due, Some(Alarm::Expired { limit })) => expired.push((due, id, limit)),
                (_, Some(Alarm::Slow(notice))) => {
                    let what = activity.running.as_ref().map_or(job, |(id, _)| id);
                    // Ranks come to a test at nearly the same time, and one notice is enough.
                    let key = (what.to_owned(), notice.elapsed.as_secs().ilog2());
                    if self.announced.replace(key.clone()).as_ref() != Some(&key) {
                        slow.push((key.0, notice));
                    }
                }
                (_, None) => {}
            }
        }
        let Some((_, first, after)) = expired.into_iter().min() else { return (slow, None) };
        self.overdue = Some(self.sessions[&first].activity.subject().0.to_owned());
        // A rank cannot go on without the others, but xdist replaces a worker that dies.
        let is_xdist = self.is_xdist();
        let mut sessions = Vec::new();
        for (&id, session) in &mut self.sessions {
            if !session.has_exited && (id == first || !is_xdist) {
                session.activity.mark_killed();
                sessions.push(id);
            }
        }
        (slow, Some(JobRequest::Kill { sessions, after }))
    }

    /// Settles every open test, once the job is over and no session will join or report.
    pub(super) fn close(&mut self) {
        self.settle_open(|_, _| true);
    }

    /// Whether a session has said which tests it has, even if it has none.
    pub(super) fn has_collected(&self) -> bool {
        self.is_controller || self.sessions.values().any(|session| session.owed.is_some())
    }

    /// Whether the call is unittest's, and has no results. Unlike pytest, unittest has no last hooks.
    pub(super) fn is_empty_unittest(&self) -> bool {
        let is_unittest =
            |session: &Session| session.owed.is_some() && !session.activity.is_finishing;
        self.settled.is_empty() && self.sessions.values().any(is_unittest)
    }

    /// Adds an error unless each session ended with the exit status 0. Call this once the job is over,
    /// and only if no result explains another status.
    pub(super) fn demand_success(&mut self) {
        let error = |message: String| Some(Test::error(SESSION, message));
        let has_collected = self.has_collected();
        let of_session = |session: &Session| match (session.activity.exit_code, &self.cut_short) {
            (None, Some(reason)) => error(format!("the session did not finish: {reason}")),
            (None, None) => error("the session did not finish".into()),
            (Some(0), Some(reason)) if !has_collected => error(reason.clone()),
            (Some(0), _) => None,
            (Some(_), Some(reason)) => error(reason.clone()),
            (Some(code), None) => Some(failed_session(code, &session.output)),
        };
        self.results.extend(self.sessions.values().find_map(of_session));
    }

    /// One rank's failed test does not explain why another rank's session has failed.
    pub(super) fn demand_success_of_blameless_ranks(&mut self) {
        let is_unexplained = |session: &&Session| {
            session.rank.is_some()
                && !session.has_failed
                && session.activity.exit_code == Some(TESTS_FAILED)
        };
        let session =
            self.sessions.values().find(is_unexplained).filter(|_| self.cut_short.is_none());
        self.results.extend(session.map(|it| failed_session(TESTS_FAILED, &it.output)));
    }

    pub(super) fn is_xdist(&self) -> bool {
        matches!(self.role, Some(Role::XdistWorker { .. }))
    }

    /// Whether a session ended only because of another rank.
    fn is_collateral(&self, id: SessionId, ending: &Ending) -> bool {
        let subject = self.sessions.get(&id).map(|session| session.activity.subject().0);
        let any_quit = self.sessions.values().any(|other| other.has_exited && other.has_failed);
        match (ending, self.overdue.as_deref()) {
            _ if self.is_xdist() => false,
            (Ending::TimedOut { .. }, overdue @ Some(_)) => subject != overdue,
            // A launcher also ends the other ranks when one exits with failed tests.
            (Ending::Vanished { signal: None }, _) => self.has_lost_a_session || any_quit,
            _ => false,
        }
    }

    fn reports_on(&mut self, test: &str) -> &mut Vec<RankResult> {
        let position = self.open.len() + self.settled.len();
        &mut self.open.entry(test.into()).or_insert((position, Vec::new())).1
    }

    /// Whether no further report on an open test is to be expected.
    fn is_due(&self, test: &str) -> bool {
        let has_report = || self.open.get(test).is_some_and(|(_, reports)| !reports.is_empty());
        match &self.role {
            // xdist runs a test once, and replaces a worker that dies.
            Some(Role::XdistWorker { .. }) => has_report(),
            Some(Role::Rank { size, .. }) if self.sessions.len() < *size => false,
            _ => self.sessions.values().all(|session| session.has_exited || !session.may_owe(test)),
        }
    }

    /// Settles the open tests that `is_wanted` picks, in the order of their first mention.
    fn settle_open(&mut self, is_wanted: fn(&Self, &str) -> bool) {
        let wanted = self.open.iter().filter(|(test, _)| is_wanted(self, test));
        let in_order = wanted.map(|(test, (position, _))| (*position, test.clone()));
        for test in in_order.collect::<BTreeMap<_, _>>().into_values() {
            self.settle(&test);
        }
    }

    fn settle(&mut self, test: &str) {
        let Some((_, mut reports)) = self.open.remove(test) else { return };
        if reports.is_empty() || !self.is_xdist() {
            let owes = |session: &&Session| session.owed.is_some() && session.may_owe(test);
            for session in self.sessions.values().filter(owes) {
                let mut result = results::not_started(test);
                result.last.message.clone_from(&self.cut_short);
                reports.push(RankResult { rank: session.rank, result });
            }
        }
        if let Some(result) = merge(reports) {
            self.settled.insert(test.into(), result.outcome.is_failure());
            self.results.push(result);
        }
    }
}
