//! One run of one job: its guests, their clocks, and what its exit means.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Cause, Outcome, one_line};

use super::book::Key;
use super::call::{Call, Phase};
use super::merge::Report;
use super::{Command, GuestId, Seat};
use crate::clock::{Alarm, Clock, SHORTEST_START, limit};
use crate::death::{Death, Ending};
use crate::protocol::progress::Progress;
use crate::schedule::{Lease, WorkerId};
use crate::{Event, Options, Work, quarantine};

/// The other ranks may wait for ever for one that failed, so its traceback waits only this long.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Run {
    id: WorkerId,
    pub(super) job: usize,
    /// How often the job has run before.
    pub(super) tries: u32,
    pub(super) lease: Lease,
    /// Runs while no guest is at work.
    clock: Option<Clock>,
    calls: Vec<Call>,
    call_of: HashMap<GuestId, usize>,
    started: HashSet<Key>,
    /// Failures that wait for other ranks: until when, and their story.
    untold: Vec<(Duration, usize, String, String)>,
    pub(super) is_ending: bool,
    /// Those of quarantined tests aside.
    pub(super) saw_failure: bool,
    /// What guests have said to `pytest.exit`.
    farewells: HashMap<GuestId, String>,
    /// Why a pytest would not run its tests: bad usage, or `pytest.exit` with code 2.
    refusal: Option<String>,
    /// The outcomes and causes of its results.
    seen: Vec<(Outcome, Option<Cause>)>,
    pub(super) announced: Vec<(usize, Vec<String>)>,
    pub(super) commands: Vec<Command>,
}

impl Run {
    pub(super) fn new(id: WorkerId, job: usize, tries: u32, lease: Lease) -> Self {
        Self { id, job, tries, lease, ..Self::default() }
    }

    pub(super) fn join(
        &mut self,
        guest: GuestId,
        seat: Option<Seat>,
        now: Duration,
        options: &Options,
    ) {
        let fits = |call: &Call| seat.as_ref().is_some_and(|seat| call.has_room_for(seat));
        let index = self.calls.iter().position(fits).unwrap_or_else(|| {
            self.calls.push(Call::default());
            self.calls.len() - 1
        });
        let clock = Clock::start(now, options.timeout.map(|limit| limit.max(SHORTEST_START)));
        self.calls[index].join(guest, seat, clock);
        self.call_of.insert(guest, index);
    }

    pub(super) fn announce(
        &mut self,
        guest: GuestId,
        ids: Vec<String>,
        now: Duration,
        options: &Options,
    ) {
        let Some(&index) = self.call_of.get(&guest) else { return };
        let call = &mut self.calls[index];
        if let Some(member) = call.members.get_mut(&guest).filter(|it| !it.is_condemned) {
            member.phase = Phase::Idle;
            member.clock = Some(Clock::start(now, options.timeout));
            self.announced.push((index, call.announce(guest, ids)));
        }
    }

    pub(super) fn expect_exit(&mut self, guest: GuestId) {
        let Some(&index) = self.call_of.get(&guest) else { return };
        if let Some(member) = self.calls[index].members.get_mut(&guest) {
            member.is_leaving = true;
        }
    }

    pub(super) fn hear(
        &mut self,
        guest: GuestId,
        message: Progress,
        now: Duration,
        options: &Options,
    ) {
        let Some(&index) = self.call_of.get(&guest) else { return };
        let (call, timeout) = (&mut self.calls[index], options.timeout);
        let idle = Some(Clock::start(now, timeout));
        let Some(member) = call.members.get_mut(&guest).filter(|it| !it.is_condemned) else {
            return;
        };
        match message {
            Progress::Collecting { location: place } => {
                member.phase = place.map_or(Phase::Starting, |place| Phase::Collecting(place.id));
                member.clock = Some(Clock::start(now, timeout));
            }
            Progress::Started { id, timeout: mark, .. } => {
                (member.phase, member.since) = (Phase::Testing(id.clone()), now);
                member.clock = Some(Clock::start(now, limit(mark, timeout)));
                if self.started.insert((Some(index), id.clone())) {
                    self.commands.push(Command::Tell(Event::Started(id)));
                }
            }
            Progress::TimeLimit { seconds } => {
                member.clock = Some(Clock::start(now, limit(seconds, timeout)));
            }
            Progress::Failing { attempt } => member.failing = Some(attempt),
            Progress::Finished { mut last, mut earlier } => {
                let Phase::Testing(id) = std::mem::replace(&mut member.phase, Phase::Idle) else {
                    return;
                };
                (member.clock, member.failing) = (idle, None);
                crate::clock::date(member.since, &mut earlier, &mut last);
                let story = last.outcome.is_failure().then(|| last.details());
                let is_pending = call.record(guest, id.clone(), last, earlier);
                if let Some(story) = story {
                    self.saw_failure |= !quarantine::holds(&options.quarantine, &id);
                    self.commands.push(Command::Resume(self.id, guest));
                    self.untold.extend(is_pending.then_some((now + PATIENCE, index, id, story)));
                }
            }
            Progress::Uncollected { id, attempt } => {
                call.record(guest, id, attempt, Vec::new());
            }
            Progress::Halted { reason, by_pytest_exit: asked } => {
                self.farewells.extend(asked.then(|| (guest, reason.clone())));
                call.cut_short.get_or_insert(reason);
            }
            Progress::InternalError { traceback: text } => {
                let mut attempt = Attempt::new(Outcome::Error);
                let last = text.lines().next_back().unwrap_or_default();
                attempt.message = Some(format!("pytest had an internal error: {last}"));
                attempt.traceback = Some(text);
                call.record(guest, "(session)".into(), attempt, Vec::new());
            }
            Progress::Done { exit_code: code } => {
                let refusal = match code {
                    2 if !self.saw_failure => self.farewells.remove(&guest),
                    4 if options.work == Work::Pytest && self.started.is_empty() => {
                        Some("pytest could not start".into())
                    }
                    _ => None,
                };
                self.refusal = self.refusal.take().or(refusal);
                if let Phase::Testing(id) = std::mem::replace(&mut member.phase, Phase::Done) {
                    member.interrupted = Some(id);
                }
                member.clock = idle.filter(|_| member.is_leaving);
            }
        }
    }

    pub(super) fn bury(&mut self, guest: GuestId, death: &Death, now: Duration, options: &Options) {
        let Some(index) = self.call_of.remove(&guest) else { return };
        let call = &mut self.calls[index];
        let busy_for = match (&death.ending, call.members.get(&guest).and_then(|it| it.clock)) {
            (Ending::TimedOut { after }, _) => *after,
            (_, clock) => clock.map_or(Duration::ZERO, |clock| now.saturating_sub(clock.since)),
        };
        call.bury(guest, death, busy_for, &options.root);
    }

    /// Starts or stops the clocks that run only while no test does.
    pub(super) fn wind_clock(&mut self, now: Duration, options: &Options) {
        for team in self.calls.iter_mut().filter(|call| call.is_team()) {
            team.wind_idle_clocks(Clock::start(now, options.timeout));
        }
        let is_at_work = |(guest, &call): (&GuestId, &usize)| {
            let member = &self.calls[call].members[guest];
            member.phase != Phase::Done || member.is_leaving
        };
        let limit = match options.work {
            Work::Scripts(_) => options.timeout,
            Work::Pytest => options.timeout.map(|limit| limit.max(SHORTEST_START)),
            Work::Shell(_) => None,
        };
        if self.call_of.iter().any(is_at_work) {
            self.clock = None;
        } else {
            self.clock.get_or_insert(Clock::start(now, limit));
        }
    }

    pub(super) fn next_wake(&self) -> Option<Duration> {
        let guests =
            self.call_of.iter().map(|(guest, &call)| self.calls[call].members[guest].clock);
        let clocks = guests.chain([self.clock]).flatten().map(Clock::next_wake);
        clocks.chain(self.untold.iter().map(|&(due, ..)| due)).min().filter(|_| !self.is_ending)
    }

    /// `name` is the job's.
    pub(super) fn check_clocks(&mut self, now: Duration, name: &str) {
        if self.is_ending {
            return;
        }
        for (_, call, id, story) in self.untold.extract_if(.., |(due, ..)| *due <= now) {
            let text = format!("{id} failed on one rank, and others are still in it:\n{story}");
            let is_open = self.calls[call].is_open(&id);
            self.commands.extend(is_open.then_some(Command::Tell(Event::Output(text))));
        }
        for call in &mut self.calls {
            let mut expired = Vec::new();
            for (&guest, member) in &mut call.members {
                let Some(clock) = &mut member.clock else { continue };
                match (clock.next_wake(), clock.read(now), &member.phase) {
                    (due, Some(Alarm::Expired(after)), _) => expired.push((due, guest, after)),
                    (_, Some(Alarm::Slow(elapsed)), phase) => {
                        let what = if let Phase::Testing(id) = phase { id } else { name }.into();
                        self.commands.push(Command::Tell(Event::Slow { what, elapsed }));
                    }
                    _ => {}
                }
            }
            let Some(&(_, first, after)) = expired.iter().min() else { continue };
            call.overdue = Some((first, call.members[&first].phase.clone()));
            // A rank cannot go on without the others.
            let (is_team, mut guests) = (call.is_team(), Vec::new());
            for (&guest, member) in &mut call.members {
                if member.phase != Phase::Gone && (guest == first || !is_team) {
                    member.condemn();
                    guests.push(guest);
                }
            }
            self.commands.push(Command::Evict(self.id, guests, after));
        }
        match self.clock.as_mut().and_then(|clock| clock.read(now)) {
            Some(Alarm::Expired(after)) => self.end(Ending::TimedOut { after }),
            Some(Alarm::Slow(elapsed)) => {
                self.commands.push(Command::Tell(Event::Slow { what: name.into(), elapsed }));
            }
            None => {}
        }
    }

    pub(super) fn end(&mut self, why: Ending) {
        if !std::mem::replace(&mut self.is_ending, true) {
            self.commands.push(Command::End(self.id, why));
        }
    }

    pub(super) fn close_calls(&mut self) {
        self.calls.iter_mut().for_each(Call::close);
    }

    pub(super) fn take_results(&mut self, options: &Options) -> Vec<(Key, Report)> {
        let mut results = Vec::new();
        for (index, call) in self.calls.iter_mut().enumerate() {
            for (id, mut report) in call.take_results() {
                report.last.worker = Some(self.id);
                let kind = (report.last.outcome, report.last.cause);
                self.saw_failure |=
                    kind.0.is_failure() && !quarantine::holds(&options.quarantine, &id);
                self.seen.extend((!self.seen.contains(&kind)).then_some(kind));
                results.push(((Some(index), id), report));
            }
        }
        results
    }

    pub(super) fn is_green(&self) -> bool {
        !self.saw_failure && self.seen.iter().all(|&(outcome, _)| outcome != Outcome::Unfinished)
    }

    /// A launcher has exit codes of its own, but a script has to pass pytest's on.
    pub(super) fn refusal(&self, death: &Death, options: &Options) -> Option<String> {
        let counts = options.work == Work::Pytest || death.ending == Ending::Exited(Exit::Code(2));
        self.refusal.clone().filter(|_| counts)
    }

    /// The job's own entry, if its tests' results do not tell how it ended.
    pub(super) fn judge_exit(
        &mut self,
        name: &str,
        death: &Death,
        options: &Options,
    ) -> Option<Attempt> {
        const NO_TESTS: i32 = 5;
        let is_pytest = options.work == Work::Pytest;
        let is_script = matches!(options.work, Work::Scripts(_));
        let saw_excused_failure = self.seen.iter().any(|(outcome, _)| outcome.is_failure());
        let saw_death = self.seen.iter().any(|(_, cause)| cause.is_some());
        let mut attempt = death.as_attempt(Outcome::Failed, "", &options.root);
        match death.ending {
            Ending::Exited(Exit::Code(0 | NO_TESTS)) if is_pytest => return None,
            Ending::Exited(Exit::Code(0)) | Ending::Interrupted if !self.seen.is_empty() => {
                return None;
            }
            Ending::Exited(Exit::Code(0)) => attempt = Attempt::new(Outcome::Passed),
            Ending::Interrupted => (attempt.outcome, attempt.message) = (Outcome::Unfinished, None),
            Ending::Exited(Exit::Code(_)) if self.saw_failure => return None,
            // unittest's code for a quarantined failure. A shell might have left later commands out.
            Ending::Exited(Exit::Code(1)) if is_script && saw_excused_failure => return None,
            Ending::Exited(exit @ Exit::Code(_)) => {
                let last = death.output.lines().rfind(|line| line.contains(char::is_alphanumeric));
                let last = last.map(|line| format!(": {}", one_line(line.trim(), 200)));
                attempt.cause = None;
                attempt.message = Some(format!("ended with {exit}{}", last.unwrap_or_default()));
            }
            _ if saw_death && (self.saw_failure || is_script || !saw_excused_failure) => {
                return None;
            }
            _ => {}
        }
        attempt.worker = Some(self.id);
        self.saw_failure |=
            attempt.outcome.is_failure() && !quarantine::holds(&options.quarantine, name);
        self.seen.push((attempt.outcome, attempt.cause));
        Some(attempt)
    }
}
