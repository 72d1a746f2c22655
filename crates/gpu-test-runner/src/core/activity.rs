//! Tracks what one session of pytest or unittest is doing, and how long it may take over that.

use std::time::Duration;

use gpu_test_process::Exit;
use gpu_test_report::{Attempt, StateChange, Test};

use super::results;
use crate::protocol::{Ending, Location, Notice};

/// The shortest limit for starting up, and for replaying a suite's results. A tight timeout is meant
/// for tests, and not for an interpreter starting on a busy machine.
pub(super) const SHORTEST_START: Duration = Duration::from_mins(1);
/// Anything that takes this long is announced, and again each time that has doubled.
const FIRST_NOTICE: Duration = Duration::from_mins(1);

#[derive(Default, PartialEq)]
pub(super) enum Phase {
    /// pytest has not reported anything yet.
    #[default]
    Starting,
    /// The session is importing this file, or none in particular.
    Collecting(Option<Location>),
    /// The session has collected. It is in a test, or between two.
    Testing,
    /// The session is ending, though its process may live on.
    Exiting,
}

pub(super) enum Alarm {
    Expired { limit: Duration },
    Slow(Notice),
}

#[derive(Clone, Copy)]
struct Clock {
    since: Duration,
    limit: Option<Duration>,
    /// When a plugin's timer was started, and its limit.
    timer: Option<(Duration, Duration)>,
    next_notice: Duration,
}

impl Clock {
    /// The earlier time at which a limit expires, and that limit.
    fn expiry(&self) -> Option<(Duration, Duration)> {
        let limits = self.limit.map(|limit| (self.since, limit)).into_iter().chain(self.timer);
        limits.map(|(since, limit)| (since.saturating_add(limit), limit)).min()
    }
}

#[derive(Default)]
pub(super) struct Activity {
    pub(super) phase: Phase,
    /// The running test's id, and when that test began.
    pub(super) running: Option<(String, Duration)>,
    /// The running test's result so far, if it has failed and its teardown is still to come.
    pub(super) failure: Option<Attempt>,
    /// What earlier tests have left changed in the process.
    pub(super) state_changes: Vec<StateChange>,
    /// The words for the teardown that is going on, if its fixture is shared among tests.
    pub(super) shared_teardown: Option<String>,
    /// Whether only pytest's last hooks are left.
    pub(super) is_finishing: bool,
    /// The session's final exit status.
    pub(super) exit_code: Option<i32>,
    /// The traceback of an internal error of a worker's pytest.
    pub(super) internal_error: Option<String>,
    /// For how long the process had been at its last task when it ended.
    pub(super) busy_for: Duration,
    timeout: Option<Duration>,
    clock: Option<Clock>,
    is_killed: bool,
    /// Whether a person is at work in the session, so that no clock runs any more.
    is_debugged: bool,
}

impl Activity {
    /// `timeout` limits each task, unless a test has a limit of its own.
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, ..Self::default() }
    }

    /// Restarts the clock, with a limit of at least [`SHORTEST_START`].
    pub(super) fn allow_long_task(&mut self, now: Duration) {
        self.restart_clock(now, self.timeout.map(|limit| limit.max(SHORTEST_START)));
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Duration) {
        self.phase = phase;
        self.restart_clock(now, self.timeout);
    }

    /// unittest gives a status once it has loaded its tests, in case it is not to run them.
    pub(super) fn go_on(&mut self, phase: Phase, now: Duration) {
        self.exit_code = None;
        self.enter(phase, now);
    }

    pub(super) fn start_test(&mut self, id: String, own_limit: Option<f64>, now: Duration) {
        self.phase = Phase::Testing;
        self.running = Some((id, now));
        self.set_time_limit(own_limit, now);
    }

    /// A test's own limit outranks the suite's timeout, and zero seconds is no limit.
    pub(super) fn set_time_limit(&mut self, seconds: Option<f64>, now: Duration) {
        let own = seconds.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
        self.restart_clock(now, own.or(self.timeout).filter(|limit| !limit.is_zero()));
    }

    /// Starts or stops a plugin's timer. The clock goes on meanwhile, and the earlier end counts.
    pub(super) fn set_timer(&mut self, seconds: Option<f64>, now: Duration) {
        let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        if let Some(clock) = &mut self.clock {
            clock.timer = limit.map(|limit| (now, limit));
        }
    }

    /// Returns the running test's result. `earlier` are the attempts that a rerun plugin made.
    pub(super) fn finish_test(
        &mut self,
        last: Attempt,
        earlier: Vec<Attempt>,
        now: Duration,
    ) -> Option<Test> {
        let (id, since) = self.running.take()?;
        self.failure = None;
        self.enter(Phase::Testing, now);
        let mut result = results::started(id, last);
        result.attempts += u32::try_from(earlier.len()).unwrap_or_default();
        result.earlier = earlier;
        let mut start = since.as_secs_f64();
        for attempt in result.attempts_mut() {
            attempt.start = Some(start);
            start += attempt.duration;
            if attempt.outcome.is_failure() {
                attempt.state_changes.clone_from(&self.state_changes);
            }
        }
        Some(result)
    }

    pub(super) fn on_exit(&mut self, ending: &Ending, now: Duration) {
        let since = self.running.as_ref().map(|(_, since)| *since);
        let since = since.or(self.clock.map(|clock| clock.since));
        let elapsed = now.saturating_sub(since.unwrap_or(now));
        self.busy_for = if let Ending::TimedOut { after } = ending { *after } else { elapsed };
        self.mark_killed();
        // A conftest may leave by `os._exit`, to get round a library that aborts as Python exits.
        if let (true, Ending::Exited(Exit::Code(code))) = (self.is_finishing, ending) {
            self.exit_code.get_or_insert(*code);
        }
    }

    /// Stops the clock for good. Returns `false` if the process was being ended already.
    pub(super) fn mark_killed(&mut self) -> bool {
        self.clock = None;
        !std::mem::replace(&mut self.is_killed, true)
    }

    pub(super) fn mark_debugged(&mut self) {
        self.clock = None;
        self.is_debugged = true;
    }

    /// Whether the process is being ended, or has ended.
    pub(super) fn is_killed(&self) -> bool {
        self.is_killed
    }

    pub(super) fn has_collected(&self) -> bool {
        matches!(self.phase, Phase::Testing | Phase::Exiting)
    }

    /// The file or folder that is being collected.
    pub(super) fn location(&self) -> Option<&Location> {
        if let Phase::Collecting(location) = &self.phase { location.as_ref() } else { None }
    }

    /// The id of the result that an end of the process would be charged to, and the words for when
    /// that end came.
    pub(super) fn subject(&self) -> (&str, &'static str) {
        match (&self.running, &self.phase) {
            (Some((id, _)), _) if self.failure.is_some() => (id, "after the test had failed"),
            (Some((id, _)), _) => (id, ""),
            (None, Phase::Collecting(Some(location))) => (&location.id, "while being collected"),
            (None, Phase::Starting | Phase::Collecting(None)) => ("(start-up)", "while starting"),
            (None, Phase::Testing) => ("(between tests)", "outside a test"),
            (None, Phase::Exiting) => ("(exit)", "after its last test"),
        }
    }

    pub(super) fn restart_clock(&mut self, now: Duration, limit: Option<Duration>) {
        let clock = Clock { since: now, limit, timer: None, next_notice: FIRST_NOTICE };
        self.clock = if self.is_killed || self.is_debugged { None } else { Some(clock) };
    }

    /// If `should_run`, starts the clock with the usual timeout, unless it is running already.
    /// Otherwise stops it.
    pub(super) fn set_clock_running(&mut self, should_run: bool, now: Duration) {
        if !should_run {
            self.clock = None;
        } else if self.clock.is_none() {
            self.restart_clock(now, self.timeout);
        }
    }

    pub(super) fn read_clock(&mut self, now: Duration) -> Option<Alarm> {
        let clock = self.clock.as_mut()?;
        let elapsed = now.saturating_sub(clock.since);
        if let Some((_, limit)) = clock.expiry().filter(|&(end, _)| end <= now) {
            return Some(Alarm::Expired { limit });
        }
        if elapsed < clock.next_notice {
            return None;
        }
        let is_first = std::mem::replace(&mut clock.next_notice, elapsed * 2) == FIRST_NOTICE;
        Some(Alarm::Slow(Notice { elapsed, is_first }))
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        let clock = self.clock?;
        let notice = clock.since + clock.next_notice;
        Some(clock.expiry().map_or(notice, |(end, _)| end.min(notice)))
    }
}
