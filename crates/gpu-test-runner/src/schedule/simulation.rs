//! Drives the schedule with simulated workers and a fake clock. A seed picks the suite, the
//! options, the faults and the order in which everything happens.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use gpu_test_process::{Exit, Signal};
use gpu_test_report::{Attempt, Cause, Outcome, Split, Status, Test};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Command, Input, Schedule, Scope, Spawn, WorkerId};
use crate::death::{Death, Ending};
use crate::protocol::progress::{Location, Progress};
use crate::protocol::worker::{CollectedTest, Control, Order, PytestConfig, Resources};
use crate::{Event, Isolation, Monitor, Options, Shard, Share, Summary};

struct Case {
    id: String,
    file: usize,
    group: Option<String>,
    need: Resources,
}

/// A worker is the things that it is going to do, unless a fault comes first.
#[derive(Default)]
struct Process {
    script: VecDeque<Input>,
    forked: bool,
    hung: bool,
    dying: bool,
    failed: bool,
    reserved: Option<String>,
    /// The greatest need among the tests that it has started.
    need: Resources,
}

/// The world answers the checks itself.
#[derive(Debug)]
struct Unasked;

impl Monitor for Unasked {
    fn fault(&self, _: &str) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> {
        unreachable!()
    }

    fn memory(&self) -> Vec<(u32, u64)> {
        unreachable!()
    }
}

struct World {
    rng: Rng,
    /// In percent, for each thing that a worker does.
    faults: u8,
    options: Options,
    pytest: PytestConfig,
    files: usize,
    cases: Vec<Case>,
    processes: BTreeMap<WorkerId, Process>,
    announced: Vec<String>,
    split: Option<Split>,
    results: Vec<Test>,
    /// The workers that started each test.
    runs: HashMap<String, Vec<WorkerId>>,
    passes: HashSet<String>,
    sick: HashSet<usize>,
    leases: HashMap<WorkerId, Vec<usize>>,
    checks: Vec<(WorkerId, Vec<usize>)>,
    cancelled: bool,
}

fn place(file: usize) -> Location {
    Location { path: format!("/p/f{file}.py").into(), id: format!("f{file}.py") }
}

fn gone(id: WorkerId, ending: Ending) -> Input {
    Input::Gone(id, Death::silent(ending))
}

impl World {
    fn new(seed: u64, faults: u8) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut options = Options::new("python", "/p");
        options.timeout = Some(Duration::from_secs(100));
        options.retries = rng.u32(0..3);
        options.isolation =
            [Isolation::None, Isolation::None, Isolation::File, Isolation::Test][rng.usize(..4)];
        options.max_restarts = rng.bool().then(|| rng.u32(0..6));
        options.deadline =
            (faults > 0 && rng.u8(..6) == 0).then(|| Duration::from_secs(rng.u64(1..200)));
        let cards = [0, 0, 1, 3, 8, 8][rng.usize(..6)];
        let shares = [Share::Whole, Share::OneAmong]
            .map(|share| share(NonZeroUsize::MIN.saturating_add(rng.usize(..3))));
        options.gpus.ids = (0..cards).map(|card| card.to_string()).collect();
        options.gpus.per_worker =
            shares.get(rng.usize(..3)).copied().filter(|it| it.cards() <= cards);
        options.gpus.monitor = Some(Arc::new(Unasked));
        let (workers, marked) = ([1, 1, 2, 3, 8][rng.usize(..5)], rng.bool());
        let pytest = PytestConfig {
            workers: options
                .gpus
                .seats()
                .map_or(workers, |seats| if rng.bool() { seats } else { seats.min(workers) }),
            max_failures: (rng.u8(..4) == 0).then(|| rng.usize(1..4)),
            uses_pytest_cov: rng.bool(),
            ..PytestConfig::default()
        };
        let (files, grouped, mut cases) = (rng.usize(1..5), rng.bool(), Vec::new());
        for file in 0..files {
            for number in 0..rng.usize(1..9) {
                let group = (grouped && rng.bool()).then(|| rng.u8(..3).to_string());
                let gpus = (marked && cards > 0 && rng.bool()).then(|| rng.usize(1..=cards));
                let need = Resources { gpus, alone: marked && rng.u8(..6) == 0 };
                cases.push(Case { id: format!("f{file}.py::t{number}"), file, group, need });
            }
        }
        let (has_history, has_order) = (rng.bool(), rng.bool());
        for case in &cases {
            if has_history && rng.u8(..4) > 0 {
                options.durations.insert(case.id.clone(), Duration::from_millis(rng.u64(..9000)));
            }
            if has_order && rng.u8(..8) == 0 {
                options.first_tests.insert(case.id.clone());
                options.first_files.insert(place(rng.usize(..files)).path);
            }
        }
        Self {
            rng,
            faults,
            options,
            pytest,
            files,
            cases,
            processes: BTreeMap::new(),
            announced: Vec::new(),
            split: None,
            results: Vec::new(),
            runs: HashMap::new(),
            passes: HashSet::new(),
            sick: HashSet::new(),
            leases: HashMap::new(),
            checks: Vec::new(),
            cancelled: false,
        }
    }

    /// The same suite on a machine of its own, which collects it in another order.
    fn into_shard(mut self, number: usize, count: usize) -> Self {
        self.options.shard = Shard::new(number, count);
        self.rng = Rng::with_seed(self.rng.u64(..) ^ number as u64);
        self.rng.shuffle(&mut self.cases);
        self
    }

    fn run(&mut self) -> Summary {
        let (mut schedule, mut now, mut input) =
            (Schedule::new(&self.options), Duration::ZERO, Input::Tick);
        for _ in 0..50_000 {
            for command in schedule.advance(now, input) {
                self.obey(command);
            }
            if let Some(summary) = schedule.summary() {
                assert!(self.processes.is_empty(), "a worker outlived the run");
                return summary;
            }
            let awake = self.processes.iter().filter(|(_, process)| !process.hung);
            let awake: Vec<_> = awake.map(|(&id, _)| id).collect();
            now += Duration::from_millis(self.rng.u64(..100));
            input = if self.faults > 0 && self.rng.u16(..400) == 0 {
                self.cancelled = true;
                Input::Cancel("cancelled".into())
            } else if !self.checks.is_empty() && (awake.is_empty() || self.rng.bool()) {
                self.finish_check()
            } else if let Some(id) =
                self.rng.choice(awake).filter(|_| self.faults == 0 || self.rng.u8(..100) > 0)
            {
                self.step(id)
            } else {
                // Now and then a clock runs out on a worker that was only slow.
                assert!(!self.processes.is_empty(), "nothing is running, and the run is not over");
                now = now.max(schedule.next_wake().unwrap_or(now));
                Input::Tick
            };
        }
        panic!("the run does not end");
    }

    fn finish_check(&mut self) -> Input {
        let (id, mut cards) = self.checks.swap_remove(self.rng.usize(..self.checks.len()));
        cards.retain(|card| self.sick.contains(card) || self.rng.u8(..8) == 0);
        self.sick.extend(&cards);
        Input::Checked(id, cards.into_iter().map(|card| (card, "sick".into())).collect())
    }

    /// Holds a test that starts against every other worker that is alive.
    fn assert_has_its_needs(&mut self, id: WorkerId, test: &str) {
        let need = self.cases.iter().find(|case| case.id == test).unwrap().need;
        let process = self.processes.get_mut(&id).unwrap();
        process.need = process.need.max(need);
        assert!(!need.alone || self.processes.len() == 1, "a serial test has company");

        let lease = &self.leases[&id];
        let Some(share) = self.options.gpus.per_worker else {
            return assert!(lease.len() >= need.gpus.unwrap_or_default());
        };
        assert_eq!(lease.len(), need.gpus.unwrap_or(share.cards()));
        assert!(need.gpus.is_none() || lease.iter().all(|&card| self.holders(card).count() == 1));
    }

    fn holders(&self, card: usize) -> impl Iterator<Item = &Process> {
        self.processes
            .iter()
            .filter(move |(id, _)| self.leases[id].contains(&card))
            .map(|(_, process)| process)
    }

    fn is_fault(&mut self) -> bool {
        self.rng.u8(..100) < self.faults
    }

    fn step(&mut self, id: WorkerId) -> Input {
        let (is_fault, kind) = (self.is_fault(), self.rng.u8(..12));
        let process = self.processes.get_mut(&id).unwrap();
        let has_started = !matches!(process.script.front(), Some(Input::Spawned(_)));
        if is_fault && has_started && !process.dying {
            let leave = |message, code| {
                [
                    message,
                    Input::Progress(id, Progress::Done { exit_code: code }),
                    gone(id, Ending::Exited(Exit::Code(code))),
                ]
                .into()
            };
            match kind {
                0..=2 => {
                    process.hung = true;
                    return Input::Tick;
                }
                3..=4 if process.forked => {
                    process.script = {
                        let stale = Control::SnapshotStale { reason: String::new() };
                        leave(Input::Control(id, stale), 2)
                    }
                }
                5 => {
                    process.script = leave(
                        Input::Progress(
                            id,
                            Progress::Halted { reason: String::new(), by_pytest_exit: true },
                        ),
                        0,
                    );
                }
                6 => process.script = [gone(id, Ending::Exited(Exit::Code(0)))].into(),
                _ => {
                    process.script = [gone(id, Ending::Exited(Exit::Signal(Signal::ABORT)))].into();
                }
            }
            process.dying = true;
        }
        let input =
            process.script.pop_front().expect("a worker waits for an order that never came");
        match &input {
            Input::Progress(_, Progress::Started { id: test, .. }) => {
                self.assert_has_its_needs(id, test);
                self.runs.entry(test.clone()).or_default().push(id);
            }
            Input::Progress(_, Progress::Finished { last: attempt, .. })
                if attempt.outcome == Outcome::Passed =>
            {
                self.passes.extend(attempt.message.clone());
            }
            Input::Gone(..) => drop(self.processes.remove(&id)),
            _ => {}
        }
        input
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Spawn(spawn) => self.spawn(&spawn),
            Command::Order(id, order) => self.order(id, order),
            Command::End(id, why) => {
                // What it had sent already still arrives.
                let process = self.processes.get_mut(&id).unwrap();
                process.script.retain(|input| !matches!(input, Input::Gone(..)));
                process.script.truncate(self.rng.usize(..4));
                process.script.push_back(gone(id, why));
                (process.hung, process.dying) = (false, true);
            }
            Command::Check(id, cards) => self.checks.push((id, cards)),
            Command::Report(test, _) => self.results.push(*test),
            Command::Tell(Event::Collected(ids)) => self.announced.extend(ids),
            Command::Tell(Event::Divided { split, .. }) => self.split = Some(split),
            Command::Tell(_) => {}
        }
    }

    fn spawn(&mut self, spawn: &Spawn) {
        assert!(!self.cancelled, "a worker was started after the cancellation");
        assert!(self.processes.len() < self.pytest.workers && spawn.seat < self.pytest.workers);
        assert!(
            self.processes.values().all(|process| !process.need.alone) || self.pytest.workers == 1
        );
        for card in &spawn.gpus {
            assert!(!self.sick.contains(card), "a sick GPU was leased");
            if let Some(share) = self.options.gpus.per_worker {
                assert!(
                    self.holders(*card).count() < share.workers_per_card(),
                    "a GPU is over-leased"
                );
                assert!(self.holders(*card).all(|process| process.need.gpus.is_none()));
            }
        }
        self.leases.insert(spawn.id, spawn.gpus.clone());
        let in_scope = |&file: &usize| match &spawn.scope {
            Scope::All => !spawn.skip.contains(&place(file).path),
            Scope::File(only) => only.path == place(file).path,
            Scope::Listing(_) | Scope::Nothing => false,
        };
        let collecting = |location| Input::Progress(spawn.id, Progress::Collecting { location });
        let control = |message| Input::Control(spawn.id, message);
        let mut script = vec![collecting(None), control(Control::Configured(self.pytest.clone()))];
        script.extend((0..self.files).filter(in_scope).map(|file| collecting(Some(place(file)))));
        script.push(collecting(None));
        let places = (0..self.files).map(place);
        script.push(control(if spawn.scope == Scope::Listing(None) {
            Control::Listed {
                files: places.collect(),
                folders: Vec::new(),
                option_conftests: Vec::new(),
            }
        } else {
            let cases = self.cases.iter().filter(|case| spawn.name_tests && in_scope(&case.file));
            let tests = cases
                .map(|case| CollectedTest {
                    id: case.id.clone(),
                    file: case.file,
                    group: case.group.clone(),
                    resources: case.need,
                })
                .collect();
            Control::Collected { files: places.map(|place| place.path).collect(), tests }
        }));
        script.push(control(Control::Ready));
        let script = [Input::Spawned(spawn.id)].into_iter().chain(script).collect();
        self.processes
            .insert(spawn.id, Process { script, forked: !spawn.cold, ..Process::default() });
    }

    fn order(&mut self, id: WorkerId, order: Order) {
        let mut process = self.processes.remove(&id).unwrap();
        let (mut script, mut leaves) = (Vec::new(), true);
        if let Order::Run { tests, next } = order {
            assert!(
                process.reserved.is_none_or(|reserved| reserved == tests[0]),
                "a reservation was broken"
            );
            (process.reserved, leaves) = (None, false);
            for (index, test) in tests.iter().enumerate() {
                let fails = self.is_fault();
                let mut attempt =
                    Attempt::new(if fails { Outcome::Failed } else { Outcome::Passed });
                attempt.message = Some(test.clone());
                attempt.cause = (fails && self.rng.bool()).then_some(Cause::Device);
                script.extend([
                    Input::Progress(
                        id,
                        Progress::Started { id: test.clone(), line: None, timeout: None },
                    ),
                    Input::Progress(id, Progress::Finished { last: attempt, earlier: Vec::new() }),
                ]);
                process.reserved = tests.get(index + 1).or(next.as_ref()).cloned();
                if fails {
                    (process.failed, leaves) = (true, self.rng.u8(..4) == 0);
                    break;
                }
            }
            script.push(Input::Control(
                id,
                if leaves { Control::GpuContextLost } else { Control::Ready },
            ));
        }
        if !process.dying {
            let code = (process.failed && self.options.retries == 0).into();
            script
                .extend(leaves.then_some(Input::Progress(id, Progress::Done { exit_code: code })));
            process.script.extend(script);
            process.script.extend(leaves.then(|| gone(id, Ending::Exited(Exit::Code(code)))));
        }
        self.processes.insert(id, process);
    }

    fn workers_of(&self, is_wanted: impl Fn(&Case) -> bool) -> HashSet<WorkerId> {
        self.cases
            .iter()
            .filter(|case| is_wanted(case))
            .map(|case| self.runs[&case.id][0])
            .collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

    #[test]
    fn whatever_goes_wrong_each_test_has_exactly_one_outcome(seed: u64, faults in 1..25_u8) {
        let mut world = World::new(seed, faults);
        let summary = world.run();

        let ids: HashSet<_> = world.results.iter().map(|test| &test.id).collect();
        prop_assert_eq!(ids.len(), world.results.len(), "an id was reported twice");
        prop_assert!(world.announced.iter().all(|id| ids.contains(id)), "a test has no outcome");
        for test in &world.results {
            prop_assert!(test.attempts <= world.options.retries + 1);
            prop_assert!(test.outcome != Outcome::Passed || world.passes.contains(&test.id));
            prop_assert_eq!(test.flaky, test.outcome == Outcome::Passed && test.attempts > 1);
        }
        for workers in world.runs.values() {
            prop_assert_eq!(workers.iter().collect::<HashSet<_>>().len(), workers.len(), "a retry reused a process");
        }
        prop_assert!(!summary.out_of_gpus || !world.sick.is_empty());
        prop_assert_eq!(world.cancelled, summary.status == Status::Cancelled);
        if summary.status == Status::Passed {
            prop_assert!(world.cases.iter().all(|case| world.passes.contains(&case.id)), "a false green");
            prop_assert!(world.results.iter().all(|test| test.outcome == Outcome::Passed));
        }
    }

    #[test]
    fn in_any_order_each_test_runs_on_exactly_one_shard(seed: u64, count in 1..5_usize) {
        let mut ran = Vec::new();
        for number in 1..=count {
            let mut world = World::new(seed, 0).into_shard(number, count);
            prop_assert_eq!(world.run().status, Status::Passed);
            ran.extend(world.results.into_iter().map(|test| test.id));
        }
        let mut all: Vec<_> = World::new(seed, 0).cases.into_iter().map(|case| case.id).collect();
        ran.sort();
        all.sort();
        prop_assert_eq!(ran, all);
    }

    #[test]
    fn whatever_goes_wrong_green_shards_that_agree_have_lost_no_test(seed: u64, faults in 1..6_u8) {
        let mut worlds = [1, 2].map(|number| World::new(seed, faults).into_shard(number, 2));
        let statuses = worlds.each_mut().map(|world| world.run().status);
        if statuses == [Status::Passed; 2] && worlds[0].split == worlds[1].split {
            for case in &worlds[0].cases {
                let passes = worlds.iter().filter(|world| world.passes.contains(&case.id));
                prop_assert_eq!(passes.count(), 1, "{}", case.id);
            }
        }
    }

    #[test]
    fn with_no_fault_each_test_runs_once_and_where_it_should(seed: u64) {
        let mut world = World::new(seed, 0);
        prop_assert_eq!(world.run().status, Status::Passed);
        prop_assert_eq!(world.results.len(), world.cases.len());
        prop_assert!(world.runs.values().all(|workers| workers.len() == 1));

        let used = world.workers_of(|_| true).len();
        match world.options.isolation {
            Isolation::Test => prop_assert_eq!(used, world.cases.len()),
            _ if world.cases.iter().any(|case| case.need != Resources::default()) => {}
            Isolation::File => {
                prop_assert_eq!(used, world.files);
                prop_assert!((0..world.files).all(|file| world.workers_of(|case| case.file == file).len() == 1));
            }
            Isolation::None => {
                prop_assert!(used == 1 || world.pytest.workers > 1);
                for group in world.cases.iter().filter_map(|case| case.group.as_ref()) {
                    prop_assert_eq!(world.workers_of(|case| case.group.as_ref() == Some(group)).len(), 1);
                }
            }
        }
    }
}
