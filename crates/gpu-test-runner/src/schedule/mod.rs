//! The decision core: a state machine from inputs to commands, with no I/O and no clock of its own.
//!
//! Tests wait in *pools*. A pool is the set of tests that one kind of worker can run: everything,
//! one file, or one retry. Each test is at all times in exactly one place: its pool's queue, one
//! worker's claim, running, or reported. So each gets exactly one result.

mod cards;
mod dealing;
mod departure;
mod inquest;
mod ledger;
mod sharing;
#[cfg(test)]
mod simulation;
mod staffing;
mod state;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_report::{Status, Test};

pub(crate) use self::cards::{Cards, Lease};
use self::ledger::Ledger;
use self::sharing::Sharing;
use self::state::{Phase, Pool, PoolId, Worker};
pub(crate) use self::state::{Scope, Stop};
use crate::clock::{Alarm, SHORTEST_START, limit};
use crate::death::{Death, Ending};
use crate::protocol::progress::{Location, Progress};
use crate::protocol::worker::{CollectedTest, Control, Order, PytestConfig};
use crate::{Event, Isolation, Options, Summary, order};

const DEFAULT_RESTARTS: u32 = 100;
/// How long a worker gets to leave once its work no longer counts.
const DISMISSAL: Duration = Duration::from_secs(10);

/// Counts a suite's workers from 0.
pub(crate) type WorkerId = usize;

#[derive(Debug)]
pub(crate) enum Input {
    /// Time has passed.
    Tick,
    /// The worker's process exists.
    Spawned(WorkerId),
    Progress(WorkerId, Progress),
    Control(WorkerId, Control),
    /// The worker and all its descendants have ended. Nothing more comes from it.
    Gone(WorkerId, Death),
    /// The answer to [`Command::Check`]: what is wrong with each card that is sick.
    Checked(WorkerId, Vec<(usize, String)>),
    Cancel(String),
}

#[derive(Debug)]
pub(crate) enum Command {
    Spawn(Spawn),
    Order(WorkerId, Order),
    End(WorkerId, Ending),
    /// Check the health of the cards that this worker had.
    Check(WorkerId, Vec<usize>),
    /// A final result, with the test's file.
    Report(Box<Test>, Option<PathBuf>),
    Tell(Event),
}

#[derive(Debug)]
pub(crate) struct Spawn {
    pub(crate) id: WorkerId,
    pub(crate) seat: usize,
    /// The cards that it may use, by index.
    pub(crate) gpus: Vec<usize>,
    pub(crate) scope: Scope,
    /// Files and folders not to collect.
    pub(crate) skip: Vec<PathBuf>,
    /// Whether it has to name the tests that it collects.
    pub(crate) name_tests: bool,
    pub(crate) cold: bool,
    /// Whether another worker is just finding out what is worth preloading.
    pub(crate) patient: bool,
}

#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(crate) struct Schedule {
    options: Options,
    /// Known once the first worker has read pytest's options. Until then it runs alone.
    pytest: Option<PytestConfig>,
    now: Duration,
    ledger: Ledger,
    sharing: Sharing,
    pools: Vec<Pool>,
    /// The pools that may still have work, most urgent first.
    open: VecDeque<PoolId>,
    has_unusual_pools: bool,
    cards: Cards,
    /// Whether a test was left with no usable GPU.
    out_of_gpus: bool,
    workers: BTreeMap<WorkerId, Worker>,
    spawned: usize,
    restarts: u32,
    /// Whether pytest-cov has yet to report on the workers' lines.
    coverage_is_due: bool,
    stop: Option<Stop>,
    commands: Vec<Command>,
    finished: bool,
}

impl Schedule {
    pub(crate) fn new(options: &Options) -> Self {
        let scope =
            if options.isolation == Isolation::None { Scope::All } else { Scope::Listing(None) };
        Self {
            options: options.clone(),
            pytest: None,
            now: Duration::ZERO,
            ledger: Ledger::new(options),
            sharing: Sharing::default(),
            pools: vec![Pool::new(scope)],
            open: VecDeque::from([0]),
            has_unusual_pools: false,
            cards: Cards::new(&options.gpus),
            out_of_gpus: false,
            workers: BTreeMap::new(),
            spawned: 0,
            restarts: 0,
            coverage_is_due: false,
            stop: None,
            commands: Vec::new(),
            finished: false,
        }
    }

    /// `now` counts from the start of the suite.
    pub(crate) fn advance(&mut self, now: Duration, input: Input) -> Vec<Command> {
        self.now = now;
        match input {
            Input::Tick => self.check_clocks(),
            Input::Spawned(id) => {
                let limit = self.options.timeout.map(|limit| limit.max(SHORTEST_START));
                self.enter(id, Phase::Starting, limit);
            }
            Input::Progress(id, progress) => self.on_progress(id, progress),
            Input::Control(id, control) => self.on_control(id, control),
            Input::Gone(id, death) => self.mourn(id, death),
            Input::Checked(id, faults) => self.conclude(id, faults),
            Input::Cancel(reason) => self.interrupt(Stop::Cancelled(reason)),
        }
        self.divide_files_once_listed();
        // Busy workers must not keep the deadline from being seen.
        if self.pending_deadline().is_some_and(|deadline| deadline <= now) {
            self.interrupt(Stop::Deadline);
        }
        if self.max_failures().is_some_and(|most| self.ledger.failures() >= most) {
            self.stop.get_or_insert(Stop::Failures(self.ledger.failures()));
        }
        self.fill_seats();
        self.look_for_any_test();
        if self.workers.is_empty() && !self.finished {
            self.wind_up();
        }
        std::mem::take(&mut self.commands)
    }

    /// When [`Input::Tick`] is next due.
    pub(crate) fn next_wake(&self) -> Option<Duration> {
        let clocks = self.workers.values().filter_map(|worker| Some(worker.clock?.next_wake()));
        clocks.chain(self.pending_deadline()).min()
    }

    /// The verdict, once the suite is over.
    pub(crate) fn summary(&self) -> Option<Summary> {
        if !self.finished {
            return None;
        }
        let all_passed = self.ledger.is_green() && self.sharing.has_seen_a_test;
        let out_of_gpus = self.out_of_gpus && !matches!(self.stop, Some(Stop::Cancelled(_)));
        let (status, reason, hint) = match &self.stop {
            _ if out_of_gpus => (
                Status::Error,
                Some(self.shortage()),
                Some("run it again on another machine".into()),
            ),
            Some(stop) => (stop.status(all_passed), Some(stop.reason()), stop.hint()),
            None if !self.ledger.is_green() => (Status::Failed, None, None),
            None if !self.sharing.has_seen_a_test => {
                let hint = "check the paths and the -k and -m options that select them";
                (Status::Failed, Some("no tests were collected".into()), Some(hint.into()))
            }
            None => (Status::Passed, None, None),
        };
        Some(Summary {
            withdrawn: self.withdrawn(),
            out_of_gpus,
            ..Summary::new(status, reason, hint)
        })
    }

    fn on_control(&mut self, id: WorkerId, message: Control) {
        let is_narrow_retry =
            self.workers.get(&id).is_some_and(|worker| self.is_narrow_retry(worker.pool));
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let pool = worker.pool;
        match message {
            // What it does on its way out must not count: its test will run again.
            Control::Ready if worker.phase == Phase::Dismissed => {
                self.commands.push(Command::Order(id, Order::Stop { was_only_worker: false }));
            }
            _ if worker.phase == Phase::Dismissed => {}
            Control::Refused { problem, hint } => {
                self.stop.get_or_insert(Stop::Misuse { problem, hint: Some(hint) });
                self.enter(id, Phase::Dismissed, Some(DISMISSAL));
            }
            Control::Configured(pytest) if self.pytest.is_none() => {
                self.coverage_is_due = pytest.uses_pytest_cov;
                self.pytest = Some(pytest);
            }
            Control::Collected { tests, .. } if is_narrow_retry => {
                let wanted = self.pools[pool].queue.front().map(|&test| self.ledger.id(test));
                if !tests.iter().any(|test| Some(test.id.as_str()) == wanted) {
                    self.widen(pool);
                    self.enter(id, Phase::Dismissed, Some(DISMISSAL));
                }
            }
            Control::Listed { files, folders, .. } => self.add_files(pool, files, folders),
            Control::Collected { files, tests } => self.add_tests(pool, files, tests),
            Control::Ready => self.deal(id),
            Control::GpuContextLost => {
                worker.poisoned = true;
                self.restarts += 1;
                self.enter(id, Phase::Dismissed, Some(DISMISSAL));
            }
            Control::SnapshotStale { reason: why } => {
                self.pools[pool].cold = true;
                let note = format!("worker {id} gives way to a cold one: {why}");
                self.commands.push(Command::Tell(Event::Note(note)));
                self.enter(id, Phase::Dismissed, Some(DISMISSAL));
            }
            Control::TeardownFailed { attempt } => {
                worker.saw_failure = true;
                self.commands.extend(self.ledger.shared_fault("(teardown)", attempt));
            }
            Control::Configured(_) => {}
        }
    }

    fn on_progress(&mut self, id: WorkerId, message: Progress) {
        let is_narrow_retry =
            self.workers.get(&id).is_some_and(|worker| self.is_narrow_retry(worker.pool));
        let Some(worker) = self.workers.get_mut(&id) else { return };
        let (pool, timeout) = (worker.pool, self.options.timeout);
        match message {
            _ if worker.phase == Phase::Dismissed => {}
            Progress::Collecting { location: place } => {
                self.enter(id, Phase::Collecting(place), timeout);
            }
            Progress::Uncollected { .. } if is_narrow_retry && !worker.fed => {}
            Progress::Uncollected { id: name, attempt } => {
                let place = worker.place().cloned();
                worker.uncollected.extend(place.clone());
                worker.saw_failure |= attempt.outcome.is_failure();
                self.uncollected(name, attempt, place);
            }
            Progress::Started { id: name, line, timeout: mark } => {
                let Some(test) = worker.start(id, self.now, line) else { return };
                debug_assert_eq!(name, self.ledger.id(test));
                self.enter(id, Phase::Testing, limit(mark, timeout));
                self.commands.push(Command::Tell(Event::Started(name)));
            }
            Progress::TimeLimit { seconds } => {
                worker.restart_clock(self.now, limit(seconds, timeout));
            }
            Progress::Failing { attempt } => {
                if let Some(running) = &mut worker.running {
                    running.failing = Some(attempt);
                }
            }
            Progress::Finished { last: attempt, earlier } => {
                let Some(running) = worker.running.take() else { return };
                worker.saw_failure |= attempt.outcome.is_failure();
                if !self.is_in_doubt(id, &attempt) {
                    self.settle(pool, &running, attempt, earlier);
                } else if let Some(worker) = self.workers.get_mut(&id) {
                    worker.in_doubt = Some((running, attempt, earlier));
                }
                self.enter(id, Phase::Testing, timeout);
            }
            Progress::Halted { reason, by_pytest_exit: asked } => {
                self.stop.get_or_insert(Stop::Halted { reason, by: id, asked, code: None });
                self.enter(id, Phase::Exiting, timeout);
            }
            Progress::InternalError { traceback: text } => worker.internal_error = Some(text),
            Progress::Done { exit_code: status } => {
                worker.status = Some(status);
                worker.restart_clock(self.now, timeout);
            }
        }
    }

    fn add_files(&mut self, pool: PoolId, files: Vec<Location>, folders: Vec<Location>) {
        if std::mem::replace(&mut self.pools[pool].known, true) {
            return;
        }
        self.take_files(files);
        self.open_pools(folders.into_iter().map(|folder| Scope::Listing(Some(folder))));
    }

    fn open_files(&mut self, files: Vec<Location>) {
        self.commands.push(Command::Tell(Event::Listed(files.len())));
        let describe = |file: &Location| (file.id.clone(), file.path.clone());
        let files = order::of_files(&self.options, self.seats() > 1, files, describe);
        self.open_pools(files.into_iter().map(Scope::File));
    }

    fn open_pools(&mut self, scopes: impl IntoIterator<Item = Scope>) {
        for scope in scopes {
            self.open.push_back(self.pools.len());
            self.pools.push(Pool::new(scope));
        }
    }

    /// The first worker to collect a pool decides what is in it.
    fn add_tests(&mut self, pool: PoolId, files: Vec<PathBuf>, tests: Vec<CollectedTest>) {
        if std::mem::replace(&mut self.pools[pool].known, true) {
            return;
        }
        let tests = self.own_tests(pool, tests);
        let ids = tests.iter().map(|test| test.id.clone()).collect();
        self.commands.push(Command::Tell(Event::Collected(ids)));
        let tests = order::of_tests(&self.options, self.seats() > 1, &files, tests);
        let first_file = self.ledger.add_files(files);
        for (group, CollectedTest { id, file, resources: need, .. }) in tests {
            let gpus = need.gpus.unwrap_or_default();
            let test = self.ledger.add_test(id, first_file + file, group, gpus);
            self.enqueue(pool, test, need);
        }
    }

    fn enter(&mut self, id: WorkerId, phase: Phase, limit: Option<Duration>) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.phase = phase;
            worker.restart_clock(self.now, limit);
        }
    }

    fn check_clocks(&mut self) {
        for (&id, worker) in &mut self.workers {
            let alarm = worker.clock.as_mut().and_then(|clock| clock.read(self.now));
            if let Some(Alarm::Expired(after)) = alarm {
                worker.condemn();
                self.commands.push(Command::End(id, Ending::TimedOut { after }));
            } else if let Some(Alarm::Slow(elapsed)) = alarm {
                let what = match (&worker.running, &worker.phase) {
                    (Some(running), _) => self.ledger.id(running.test).into(),
                    (_, Phase::Collecting(Some(place))) => format!("collecting {}", place.id),
                    (_, Phase::Starting | Phase::Collecting(None)) => "starting pytest".into(),
                    _ => "waiting for pytest to exit".into(),
                };
                self.commands.push(Command::Tell(Event::Slow { what, elapsed }));
            }
        }
    }

    /// Ends every worker. A cancellation outranks any other reason to stop.
    fn interrupt(&mut self, stop: Stop) {
        if !matches!(self.stop, Some(Stop::Cancelled(_))) {
            self.stop = Some(stop);
        }
        for (&id, worker) in &mut self.workers {
            if worker.condemn() {
                self.commands.push(Command::End(id, Ending::Interrupted));
            }
        }
        // There is no time to wait for a GPU's check.
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.conclude(id, Vec::new());
        }
    }

    fn pending_deadline(&self) -> Option<Duration> {
        self.options.deadline.filter(|_| !self.finished && !self.is_interrupted())
    }

    fn is_interrupted(&self) -> bool {
        matches!(self.stop, Some(Stop::Cancelled(_) | Stop::Deadline))
    }

    fn seats(&self) -> usize {
        self.pytest.as_ref().map_or(1, |pytest| pytest.workers.max(1))
    }

    fn max_failures(&self) -> Option<usize> {
        self.options.fail_fast.then_some(1).or(self.pytest.as_ref()?.max_failures)
    }

    fn max_restarts(&self) -> u32 {
        let from_pytest = self.pytest.as_ref().and_then(|pytest| pytest.max_restarts);
        self.options.max_restarts.or(from_pytest).unwrap_or(DEFAULT_RESTARTS)
    }
}
