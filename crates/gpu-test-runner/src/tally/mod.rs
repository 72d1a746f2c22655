//! The decision core of hosted suites: inputs to commands, with no I/O and no clock of its own.
//!
//! A suite has *jobs*: its command, or one for each file. A job has a *run* for each try, a run has
//! *calls* of pytest or unittest, and a call has one *guest*, or one for each rank.

mod book;
mod call;
mod merge;
mod run;
mod seat;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use gpu_test_report::{Attempt, Outcome, Status, Test};

use self::book::{Book, Key};
use self::merge::Report;
use self::run::Run;
pub(crate) use self::seat::Seat;
use crate::death::{Death, Ending};
use crate::protocol::progress::Progress;
use crate::protocol::worker::Resources;
use crate::schedule::{Cards, Stop, WorkerId};
use crate::{Event, Options, Summary};

/// Counts a run's guests from 0.
pub(crate) type GuestId = usize;

#[derive(Debug)]
pub(crate) enum Input {
    /// Time has passed.
    Tick,
    Joined(WorkerId, GuestId, Option<Seat>),
    Announced(WorkerId, GuestId, Vec<String>),
    Progress(WorkerId, GuestId, Progress),
    WillExit(WorkerId, GuestId),
    Left(WorkerId, GuestId, Death),
    /// Every process of the run has ended, and every guest has left.
    Gone(WorkerId, Death),
    Cancel(String),
}

#[derive(Debug)]
pub(crate) enum Command {
    Start {
        id: WorkerId,
        job: usize,
        cards: Vec<usize>,
    },
    /// A guest waits for this after each failure.
    Resume(WorkerId, GuestId),
    /// End these guests alone, since this limit has passed.
    Evict(WorkerId, Vec<GuestId>, Duration),
    End(WorkerId, Ending),
    /// A final result, with its job.
    Report(usize, Box<Test>),
    Tell(Event),
}

pub(crate) struct Tally {
    options: Options,
    /// The id of each job's own entry.
    names: Vec<String>,
    now: Duration,
    /// Jobs, and how often each has run.
    queue: VecDeque<(usize, u32)>,
    runs: BTreeMap<WorkerId, Run>,
    start_times: HashMap<WorkerId, Duration>,
    cards: Cards,
    out_of_gpus: bool,
    book: Book,
    stop: Option<Stop>,
}

impl Tally {
    pub(crate) fn new(options: &Options, names: Vec<String>) -> Self {
        Self {
            options: options.clone(),
            now: Duration::ZERO,
            queue: (0..names.len()).map(|job| (job, 0)).collect(),
            names,
            runs: BTreeMap::new(),
            start_times: HashMap::new(),
            cards: Cards::new(&options.gpus),
            out_of_gpus: false,
            book: Book::new(options),
            stop: None,
        }
    }

    /// `now` counts from the start of the suite.
    pub(crate) fn advance(&mut self, now: Duration, input: Input) -> Vec<Command> {
        self.now = now;
        let options = &self.options;
        match input {
            Input::Tick => {
                self.runs.values_mut().for_each(|run| run.check_clocks(now, &self.names[run.job]));
            }
            Input::Joined(id, guest, seat) => {
                self.runs.entry(id).and_modify(|run| run.join(guest, seat, now, options));
            }
            Input::Announced(id, guest, ids) => {
                self.runs.entry(id).and_modify(|run| run.announce(guest, ids, now, options));
            }
            Input::WillExit(id, guest) => {
                self.runs.entry(id).and_modify(|run| run.expect_exit(guest));
            }
            Input::Progress(id, guest, message) => {
                self.runs.entry(id).and_modify(|run| run.hear(guest, message, now, options));
            }
            Input::Left(id, guest, death) => {
                self.runs.entry(id).and_modify(|run| run.bury(guest, &death, now, options));
            }
            Input::Gone(id, death) => self.conclude(id, &death),
            Input::Cancel(reason) => self.stop = Some(Stop::Cancelled(reason)),
        }
        if self.pending_deadline().is_some_and(|deadline| deadline <= now) {
            self.stop = Some(Stop::Deadline);
        }
        let mut runs = std::mem::take(&mut self.runs);
        for run in runs.values_mut() {
            self.gather(run);
        }
        for run in runs.values_mut() {
            if self.stop.is_some() {
                run.commands.retain(|command| !matches!(command, Command::Resume(..)));
                run.end(Ending::Interrupted);
            }
            run.wind_clock(now, &self.options);
            self.book.commands.append(&mut run.commands);
        }
        self.runs = runs;
        self.fill_seats();
        std::mem::take(&mut self.book.commands)
    }

    /// When [`Input::Tick`] is next due.
    pub(crate) fn next_wake(&self) -> Option<Duration> {
        self.runs.values().filter_map(Run::next_wake).chain(self.pending_deadline()).min()
    }

    /// The verdict, once the suite is over.
    pub(crate) fn summary(&self) -> Option<Summary> {
        if !self.runs.is_empty() || !self.queue.is_empty() {
            return None;
        }
        let summary = match &self.stop {
            Some(stop) => Summary::new(stop.status(false), Some(stop.reason()), stop.hint()),
            None if self.book.is_red() => Summary::new(Status::Failed, None, None),
            None if self.book.is_empty() => {
                Summary::new(Status::Failed, Some("no tests were collected".into()), None)
            }
            None => Summary::new(Status::Passed, None, None),
        };
        let withdrawn = self.options.gpus.withdrawn.clone();
        Some(Summary { withdrawn, out_of_gpus: self.out_of_gpus, ..summary })
    }

    fn pending_deadline(&self) -> Option<Duration> {
        self.options.deadline.filter(|_| self.stop.is_none() && !self.runs.is_empty())
    }

    fn is_last(&self, run: &Run) -> bool {
        run.tries >= self.options.retries || self.stop.is_some()
    }

    /// Takes a run's news to the book.
    fn gather(&mut self, run: &mut Run) {
        for (call, ids) in run.announced.drain(..) {
            self.book.announce(run.job, call, ids);
        }
        let results = run.take_results(&self.options);
        if self.options.fail_fast && run.saw_failure && self.is_last(run) {
            self.stop.get_or_insert(Stop::Failures(1));
        }
        for (key, report) in results {
            self.enter(run, key, report);
        }
    }

    fn enter(&mut self, run: &Run, key: Key, mut report: Report) {
        if report.last.outcome == Outcome::Unfinished {
            self.explain(&mut report.last);
        }
        self.book.enter(run.job, key, report, run.tries, run.tries >= self.options.retries);
    }

    fn explain(&self, unfinished: &mut Attempt) {
        unfinished.cause = self.stop.as_ref().and_then(Stop::cause);
        let reason = self.stop.as_ref().map(Stop::reason).or(unfinished.message.take());
        unfinished.message = Some(reason.unwrap_or_else(|| "its session ended before it".into()));
    }

    fn conclude(&mut self, id: WorkerId, death: &Death) {
        let Some(mut run) = self.runs.remove(&id) else { return };
        self.cards.release(&run.lease);
        run.close_calls();
        self.gather(&mut run);
        if let Ending::NotStarted(problem) = &death.ending {
            let hint = Some("check the suite's `launcher` and interpreter".into());
            self.stop.get_or_insert(Stop::Misuse { problem: problem.clone(), hint });
        }
        if let Some(problem) = run.refusal(death, &self.options) {
            self.stop.get_or_insert(Stop::Misuse { problem, hint: None });
        } else if let Some(mut last) = run.judge_exit(&self.names[run.job], death, &self.options) {
            last.start = Some(self.start_times[&id].as_secs_f64());
            last.duration = self.now.saturating_sub(self.start_times[&id]).as_secs_f64();
            let report = Report { rank: None, last, earlier: Vec::new(), was_started: true };
            self.enter(&run, (None, self.names[run.job].clone()), report);
            self.gather(&mut run);
        }
        if run.is_green() || self.is_last(&run) {
            let is_green = run.is_green() && death.ending != Ending::Interrupted;
            self.book.close(run.job, is_green.then_some(run.tries));
        } else {
            self.queue.push_front((run.job, run.tries + 1));
        }
    }

    fn fill_seats(&mut self) {
        let seats = self.options.workers.map_or(1, usize::from);
        while let Some(&(job, tries)) = self.queue.front().filter(|_| self.stop.is_none()) {
            if self.runs.len() >= seats {
                return;
            }
            let Some(lease) = self.cards.lease(Resources::default()) else {
                if !self.runs.is_empty() {
                    return;
                }
                let hint = Some("run it again on another machine".into());
                self.stop = Some(Stop::Misuse { problem: "too few GPUs are healthy".into(), hint });
                self.out_of_gpus = true;
                break;
            };
            let id = self.start_times.len();
            self.start_times.insert(id, self.now);
            self.book.commands.push(Command::Start { id, job, cards: lease.cards.clone() });
            let mut run = Run::new(id, job, tries, lease);
            run.wind_clock(self.now, &self.options);
            self.runs.insert(id, run);
            self.queue.pop_front();
        }
        while let Some((job, tries)) = self.queue.pop_front() {
            if tries == 0 {
                let mut last = Attempt::new(Outcome::Unfinished);
                self.explain(&mut last);
                let report = Report { rank: None, last, earlier: Vec::new(), was_started: false };
                self.book.enter(job, (None, self.names[job].clone()), report, 0, true);
            }
            self.book.close(job, None);
        }
    }
}
