//! Drives the pytest core with simulated workers and a fake clock. A seed picks the suite, the
//! options, the faults and the order in which everything happens.

mod properties;
mod side_by_side;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use gpu_test_process::{Exit, Signal};
use gpu_test_report::{Attempt, Cause, Outcome, Split, Test};

use super::PytestCore;
use crate::core::Core;
use crate::protocol::{
    CollectedTest, Command, Conclusion, Conftests, Control, Ending, ExitReport, HostEvent, Input,
    Instruction, Lack, Location, Progress, PytestConfig, Resources, Scope, WorkerCommand, WorkerId,
    WorkerSpec, WorkerUpdate,
};
use crate::{Event, Isolation, Monitor, Options, Shard, Share, Summary};

struct Case {
    id: String,
    file: usize,
    group: Option<String>,
    resources: Resources,
    need: Option<Need>,
}

/// What keeps a test from running with an ordinary lease.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// It is collected only with all GPUs in view.
    AllGpusToExist,
    /// It skips itself unless it sees all GPUs.
    AllGpusToRun,
    /// It runs out of memory on a GPU that is shared.
    OwnGpu,
}

/// One thing that a worker does.
#[allow(clippy::large_enum_variant, reason = "most steps are of the large variant")]
enum Step {
    Send(WorkerUpdate),
    Exit(Ending),
}

fn progress(message: Progress) -> Step {
    Step::Send(WorkerUpdate::Progress(message))
}

fn control(message: Control) -> Step {
    Step::Send(WorkerUpdate::Control(message))
}

/// The steps of a session that ends with this exit code.
fn exit_with(exit_code: i32) -> [Step; 2] {
    let done = Progress::Done { exit_code, will_exit: true };
    [progress(done), Step::Exit(Ending::Exited(Exit::Code(exit_code)))]
}

/// What is wrong with a suite in every run of it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Defect {
    /// The first test fails.
    Test,
    /// A class in the first file cannot be collected.
    Collection,
    /// A conftest fails each session.
    Session,
}

/// What happens to one message.
#[derive(Clone, Copy, Debug)]
enum Damage {
    Drop,
    Repeat,
    Corrupt,
}

/// A simulated worker. `script` is what it is going to do, unless a fault comes first.
#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
struct Process {
    script: VecDeque<Step>,
    forked: bool,
    hung: bool,
    dying: bool,
    failed: bool,
    /// Whether the worker has said that it is leaving, after which its messages do not count.
    dismissed: bool,
    /// Whether such a message was garbled. If it was a request, only the time limit ends the worker.
    garbled_on_its_way_out: bool,
    is_controller: bool,
    is_collector: bool,
    is_narrowed: bool,
    shares_gpu: bool,
    /// Whether the worker has started a test, and so is using its GPUs.
    is_testing: bool,
    /// What a worker is going to do once its controller has let it join.
    after_joining: VecDeque<Step>,
    /// The tests that the worker has been told to show its plugins.
    selection: Option<Vec<String>>,
    reserved: Option<String>,
    /// The greatest request among the tests that the worker has started.
    resources: Resources,
}

impl Process {
    fn waits_for_others(&self) -> bool {
        self.is_controller || self.is_narrowed || !self.after_joining.is_empty()
    }
}

/// A monitor that is never called, since the simulation answers the checks itself.
#[derive(Debug)]
struct UnusedMonitor;

impl Monitor for UnusedMonitor {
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
    /// Whether a worker whose messages still counted has sent an unreadable one.
    lost_a_message: bool,
    defect: Option<Defect>,
    /// The damage, and how many messages are sent before the one that gets it.
    damage: Option<(Damage, usize)>,
    messages_sent: usize,
    dropped_a_result: bool,
    /// The ids of the results that each process has been given to replay.
    replayed: HashMap<WorkerId, Vec<String>>,
    /// The last process that was made the host.
    host: Option<WorkerId>,
    /// How many hosts have ended their sessions and exited, with no fault.
    whole_sessions: usize,
}

fn location(file: usize) -> Location {
    Location { path: format!("/p/f{file}.py").into(), id: format!("f{file}.py") }
}

impl World {
    fn new(seed: u64, faults: u8) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut options = Options::new("python", "/p");
        options.timeout = Some(Duration::from_secs(100));
        options.retries = rng.u32(0..3);
        options.isolation =
            [Isolation::None, Isolation::None, Isolation::File, Isolation::Test][rng.usize(..4)];
        if rng.bool() {
            options.max_restarts = Some(rng.u32(0..6));
        }
        if faults > 0 && rng.u8(..6) == 0 {
            options.deadline = Some(Duration::from_secs(rng.u64(1..200)));
        }
        let installed = [0, 0, 1, 3, 8, 8][rng.usize(..6)];
        let shares = [Share::Whole, Share::OneAmong]
            .map(|share| share(NonZeroUsize::MIN.saturating_add(rng.usize(..3))));
        options.gpus.ids = (0..installed).map(|gpu| gpu.to_string()).collect();
        options.gpus.per_worker =
            shares.get(rng.usize(..3)).copied().filter(|share| share.gpus() <= installed);
        options.gpus.monitor = Some(Arc::new(UnusedMonitor));
        let workers = [1, 1, 2, 3, 8][rng.usize(..5)];
        let marked = rng.bool();
        let pytest = PytestConfig {
            workers: options
                .gpus
                .slots()
                .map_or(workers, |slots| if rng.bool() { slots } else { slots.min(workers) }),
            max_failures: if rng.u8(..4) == 0 { Some(rng.usize(1..4)) } else { None },
            junit: Some("junit.xml".into()),
            ..PytestConfig::default()
        };
        let files = rng.usize(1..5);
        let grouped = rng.bool();
        let has_needs = rng.bool();
        let mut cases = Vec::new();
        for file in 0..files {
            for number in 0..rng.usize(1..9) {
                let group =
                    if grouped && rng.bool() { Some(rng.u8(..3).to_string()) } else { None };
                let has_mark = marked && installed > 0 && rng.bool();
                let gpus = if has_mark { Some(rng.usize(1..=installed)) } else { None };
                let resources = Resources { gpus, alone: marked && rng.u8(..6) == 0 };
                let needs = [Need::AllGpusToExist, Need::AllGpusToRun, Need::OwnGpu];
                let need = needs.get(rng.usize(..8)).copied().filter(|_| has_needs);
                let id = format!("f{file}.py::t{number}");
                cases.push(Case { id, file, group, resources, need });
            }
        }
        let has_history = rng.bool();
        let has_order = rng.bool();
        for case in &cases {
            if has_history && rng.u8(..4) > 0 {
                options.durations.insert(case.id.clone(), Duration::from_millis(rng.u64(..9000)));
            }
            if has_order && rng.u8(..8) == 0 {
                options.first_tests.insert(case.id.clone());
                options.first_files.insert(location(rng.usize(..files)).path);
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
            lost_a_message: false,
            defect: None,
            damage: None,
            messages_sent: 0,
            dropped_a_result: false,
            replayed: HashMap::new(),
            host: None,
            whole_sessions: 0,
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
        let mut core = PytestCore::new(&self.options);
        let mut now = Duration::ZERO;
        let mut input = Input::Tick;
        for _ in 0..50_000 {
            for command in core.advance(now, input) {
                self.execute(command);
            }
            if let Some(summary) = core.summary() {
                assert!(self.processes.is_empty(), "a worker outlived the run");
                return summary;
            }
            let awake = self.awake();
            let can_go_on = !awake.is_empty() || !self.checks.is_empty();
            assert!(can_go_on || core.next_wake().is_some(), "everything waits for ever");
            now += Duration::from_millis(self.rng.u64(..100));
            input = if self.faults > 0 && self.rng.u16(..400) == 0 {
                self.cancelled = true;
                Input::Cancel { reason: "cancelled".into() }
            } else if !self.checks.is_empty() && (awake.is_empty() || self.rng.bool()) {
                self.finish_check()
            } else if let Some(id) =
                self.rng.choice(awake).filter(|_| self.faults == 0 || self.rng.u8(..100) > 0)
            {
                self.step(id)
            } else {
                // Now and then a clock runs out on a worker that was only slow.
                now = now.max(core.next_wake().unwrap_or(now));
                Input::Tick
            };
        }
        panic!("the run does not end");
    }

    /// The processes that have something to do.
    fn awake(&self) -> Vec<WorkerId> {
        let awake = self.processes.iter().filter(|(_, process)| {
            !process.hung && (!process.script.is_empty() || !process.waits_for_others())
        });
        awake.map(|(&id, _)| id).collect()
    }

    fn finish_check(&mut self) -> Input<WorkerUpdate> {
        let (id, mut gpus) = self.checks.swap_remove(self.rng.usize(..self.checks.len()));
        gpus.retain(|gpu| self.sick.contains(gpu) || self.rng.u8(..8) == 0);
        self.sick.extend(&gpus);
        let faults = gpus.into_iter().map(|gpu| (gpu, "sick".into())).collect();
        Input::GpusChecked { worker: id, faults, errors: Vec::new() }
    }

    /// Checks that a starting test has the GPUs and the solitude that its marks ask for.
    fn assert_has_its_resources(&mut self, id: WorkerId, test: &str) {
        let &Case { resources, need, .. } = self.cases.iter().find(|case| case.id == test).unwrap();
        let process = self.processes.get_mut(&id).unwrap();
        assert!(!process.is_collector, "a collector runs a test");
        assert!(!process.is_narrowed || need != Some(Need::AllGpusToExist));
        process.is_testing = true;
        let is_alone_on_its_gpus = resources.gpus.is_some() || !process.shares_gpu;
        let is_narrowed = process.is_narrowed;
        process.resources = process.resources.max(resources);
        assert!(!resources.alone || self.workers().count() == 1, "a serial test has company");
        let selection = self.processes[&id].selection.as_ref();
        assert!(selection.is_none_or(|ids| ids.iter().any(|id| id == test)), "it was not selected");

        let lease = &self.leases[&id];
        let Some(share) = self.options.gpus.per_worker else {
            return assert!(lease.len() >= resources.gpus.unwrap_or_default());
        };
        let wanted = resources.gpus.unwrap_or(share.gpus());
        assert!(lease.len() == wanted || (!is_narrowed && lease.len() > wanted));
        let most = if is_alone_on_its_gpus { 1 } else { share.workers_per_gpu() };
        let is_over_leased = lease.iter().any(|&gpu| self.holders(gpu).count() > most);
        assert!(!is_over_leased, "a GPU is over-leased");
    }

    fn workers(&self) -> impl Iterator<Item = (&WorkerId, &Process)> {
        self.processes.iter().filter(|(_, process)| !process.is_controller)
    }

    fn holders(&self, gpu: usize) -> impl Iterator<Item = &Process> {
        self.workers()
            .filter(move |(id, process)| !process.is_collector && self.leases[id].contains(&gpu))
            .map(|(_, process)| process)
    }

    fn is_fault(&mut self) -> bool {
        self.rng.u8(..100) < self.faults
    }

    fn step(&mut self, id: WorkerId) -> Input<WorkerUpdate> {
        let is_fault = self.is_fault();
        let kind = self.rng.u8(..13);
        let process = self.processes.get_mut(&id).unwrap();
        let has_started =
            !matches!(process.script.front(), Some(Step::Send(WorkerUpdate::Spawned)));
        if is_fault && has_started && !process.dying {
            let leave = |step, code| [step].into_iter().chain(exit_with(code)).collect();
            match kind {
                0..=2 => {
                    process.hung = true;
                    return Input::Tick;
                }
                3..=4 if process.forked => {
                    process.script =
                        leave(control(Control::SnapshotStale { reason: String::new() }), 2);
                }
                5 => {
                    let halted = Progress::Halted { reason: String::new(), by_pytest_exit: true };
                    process.script = leave(progress(halted), 0);
                }
                6 => process.script = [Step::Exit(Ending::Exited(Exit::Code(0)))].into(),
                // The next message is garbled, and the worker carries on unaware.
                7 if matches!(process.script.front(), Some(Step::Send(_))) => {
                    process.script.pop_front();
                    self.lost_a_message |= !process.dismissed;
                    process.garbled_on_its_way_out = process.dismissed;
                    let update = WorkerUpdate::Unreadable { error: String::new() };
                    return Input::Update { worker: id, update };
                }
                _ => {
                    process.script =
                        [Step::Exit(Ending::Exited(Exit::Signal(Signal::ABORT)))].into();
                }
            }
            process.dying = true;
        }
        let Some(step) = process.script.pop_front() else {
            let was_unheard = self.damage.is_some() || process.garbled_on_its_way_out;
            assert!(was_unheard, "a worker waits for an instruction that never came");
            process.hung = true;
            return Input::Tick;
        };
        let update = match step {
            Step::Send(update) => update,
            Step::Exit(ending) => {
                self.whole_sessions += usize::from(self.host == Some(id) && !process.dying);
                self.processes.remove(&id);
                return Input::Exited { worker: id, report: ExitReport::new(ending) };
            }
        };
        if has_started {
            self.messages_sent += 1;
        }
        match self.damage.filter(|&(_, before)| has_started && before + 1 == self.messages_sent) {
            Some((Damage::Drop, _)) => {
                self.dropped_a_result =
                    matches!(update, WorkerUpdate::Progress(Progress::Finished { .. }));
                return Input::Tick;
            }
            Some((Damage::Repeat, _)) => process.script.push_front(Step::Send(update.clone())),
            Some((Damage::Corrupt, _)) => {
                let update = WorkerUpdate::Unreadable { error: String::new() };
                return Input::Update { worker: id, update };
            }
            None => {}
        }
        process.dismissed |= matches!(update, WorkerUpdate::Control(Control::GpuContextLost));
        if let WorkerUpdate::Progress(Progress::Started { id: test, .. }) = &update {
            self.assert_has_its_resources(id, test);
            self.runs.entry(test.clone()).or_default().push(id);
        } else if let WorkerUpdate::Progress(Progress::Finished { last, .. }) = &update
            && last.outcome == Outcome::Passed
        {
            self.passes.extend(last.message.clone());
        }
        Input::Update { worker: id, update }
    }

    fn execute(&mut self, command: WorkerCommand) {
        match command {
            Command::Start { worker, gpus, spec, .. } => self.start(worker, gpus, &spec),
            Command::Send { worker, request } => self.instruct(worker, request),
            Command::End { worker, ending } => {
                // What the worker had sent already still arrives.
                let process = self.processes.get_mut(&worker).unwrap();
                process.script.retain(|step| matches!(step, Step::Send(_)));
                process.script.truncate(self.rng.usize(..4));
                process.script.push_back(Step::Exit(ending));
                process.hung = false;
                process.dying = true;
            }
            Command::CheckGpus { worker, gpus } => self.checks.push((worker, gpus)),
            Command::Report { test, .. } => self.results.push(*test),
            Command::Emit(Event::Collected(ids)) => self.announced.extend(ids),
            Command::Emit(Event::Divided { split, .. }) => self.split = Some(split),
            Command::Emit(_) => {}
        }
    }

    fn start(&mut self, id: WorkerId, gpus: Vec<usize>, spec: &WorkerSpec) {
        assert!(!self.cancelled, "a worker was started after the cancellation");
        assert!(self.workers().count() < self.pytest.workers && spec.slot < self.pytest.workers);
        assert_eq!(spec.has_controller, id > 0 && self.processes.contains_key(&0));
        assert!(
            self.processes.values().all(|process| !process.resources.alone)
                || self.pytest.workers == 1
        );
        for gpu in &gpus {
            assert!(!self.sick.contains(gpu), "a sick GPU was leased");
            if let Some(share) = self.options.gpus.per_worker.filter(|_| !spec.is_collector) {
                assert!(
                    self.holders(*gpu).count() < share.workers_per_gpu(),
                    "a GPU is over-leased"
                );
                assert!(self.holders(*gpu).all(|process| process.resources.gpus.is_none()));
            }
        }
        self.leases.insert(id, gpus);
        let in_scope = |&file: &usize| match &spec.scope {
            Scope::All => !spec.skip.contains(&location(file).path),
            Scope::File(only) => only.path == location(file).path,
            Scope::Listing(_) | Scope::Nothing => false,
        };
        let collecting = |location| progress(Progress::Collecting { location });
        let mut script = vec![collecting(None), control(Control::Configured(self.pytest.clone()))];
        let spawned = || [Step::Send(WorkerUpdate::Spawned)].into_iter();
        if spec.may_control && self.pytest.workers > 1 {
            let script = spawned().chain(script).chain([control(Control::Controlling)]).collect();
            self.processes
                .insert(id, Process { script, is_controller: true, ..Process::default() });
            return;
        }
        script
            .extend((0..self.files).filter(in_scope).map(|file| collecting(Some(location(file)))));
        let failed = self.defect == Some(Defect::Collection) && in_scope(&0);
        if failed {
            let attempt = Attempt::new(Outcome::Error);
            script.push(progress(Progress::Uncollected { id: "f0.py::Class".into(), attempt }));
        }
        script.push(collecting(None));
        let locations = (0..self.files).map(location);
        script.push(control(if spec.scope == Scope::Listing(None) {
            Control::Listed {
                files: locations.collect(),
                folders: Vec::new(),
                spare: Vec::new(),
                conftests: Conftests::default(),
            }
        } else {
            let cases = self.cases.iter().filter(|case| spec.report_tests && in_scope(&case.file));
            let tests = cases
                .filter(|case| !spec.is_narrowed || case.need != Some(Need::AllGpusToExist))
                .map(|case| CollectedTest {
                    conditions: None,
                    id: case.id.clone(),
                    file: case.file,
                    group: case.group.clone(),
                    chain: None,
                    resources: case.resources,
                })
                .collect();
            Control::Collected { files: locations.map(|file| file.path).collect(), tests }
        }));
        script.push(control(if spec.is_part { Control::Selecting } else { Control::Ready }));
        let mut process = Process { forked: !spec.is_cold, failed, ..Process::default() };
        process.is_collector = spec.is_collector;
        process.is_narrowed = spec.is_narrowed;
        process.shares_gpu = spec.shares_gpu;
        process.script.extend(spawned());
        if spec.has_controller {
            process.after_joining.extend(script);
        } else {
            process.script.extend(script);
        }
        self.processes.insert(id, process);
    }

    fn instruct(&mut self, id: WorkerId, instruction: Instruction) {
        // The core may answer a process that has exited, while its GPUs are being checked.
        let Some(mut process) = self.processes.remove(&id) else { return };
        let script = match instruction {
            Instruction::Join { .. } => std::mem::take(&mut process.after_joining).into(),
            Instruction::Select { tests } => {
                process.selection = Some(tests);
                vec![control(Control::Ready)]
            }
            Instruction::Run { tests, next } => self.run_tests(&mut process, &tests, next.as_ref()),
            Instruction::Stop {} if process.is_controller => exit_with(2).into(),
            Instruction::Stop {} => vec![control(Control::Leaving)],
            Instruction::CatchUp { events } => {
                self.replay(id, events).into_iter().chain([control(Control::Ready)]).collect()
            }
            Instruction::Conclude { host } => {
                if let Some(Conclusion { events, failures, .. }) = host {
                    assert!(self.processes.is_empty(), "the host is not the last");
                    self.replay(id, events);
                    self.host = Some(id);
                    process.failed |= failures > 0;
                }
                exit_with((process.failed || self.defect == Some(Defect::Session)).into()).into()
            }
        };
        if !process.dying {
            process.script.extend(script);
        }
        self.processes.insert(id, process);
    }

    fn replay(&mut self, host: WorkerId, events: Vec<HostEvent>) -> Vec<Step> {
        let mut steps = Vec::new();
        for event in events {
            match event {
                HostEvent::Result(result) => self.replayed.entry(host).or_default().push(result.id),
                HostEvent::WorkerStarted { worker, .. } => {
                    steps.push(control(Control::NodeConfigured { worker, setup: String::new() }));
                }
                HostEvent::WorkerEnded { .. } => {}
            }
        }
        steps
    }

    /// The ids of the tests that have ended, and that the host did not see exactly once.
    fn not_shown_once(&self) -> Vec<&String> {
        let replayed = self.host.and_then(|host| self.replayed.get(&host));
        let times_shown = |test: &Test| {
            let own = usize::from(test.worker == self.host);
            own + replayed.into_iter().flatten().filter(|id| **id == test.id).count()
        };
        let ended = self.results.iter().filter(|it| it.worker.is_some());
        let ended = ended.filter(|test| test.outcome != Outcome::Unfinished);
        ended.filter(|test| times_shown(test) != 1).map(|test| &test.id).collect()
    }

    fn run_tests(
        &mut self,
        process: &mut Process,
        tests: &[String],
        next: Option<&String>,
    ) -> Vec<Step> {
        let mut script = Vec::new();
        assert!(
            process.reserved.take().is_none_or(|reserved| reserved == tests[0]),
            "a reservation was broken"
        );
        let mut leaves = false;
        for (index, test) in tests.iter().enumerate() {
            let is_broken = self.defect == Some(Defect::Test) && *test == self.cases[0].id;
            let lack = match self.cases.iter().find(|case| case.id == *test).unwrap().need {
                Some(Need::AllGpusToRun) if process.is_narrowed => Some(Lack::Gpus),
                Some(Need::OwnGpu) if process.shares_gpu => Some(Lack::Memory),
                _ => None,
            };
            let fails = self.is_fault() || is_broken || lack == Some(Lack::Memory);
            let mut attempt = Attempt::new(if fails { Outcome::Failed } else { Outcome::Passed });
            attempt.message = Some(test.clone());
            if lack == Some(Lack::Gpus) && !fails {
                attempt.outcome = Outcome::Skipped;
            }
            if fails && !is_broken && lack.is_none() && self.rng.bool() {
                attempt.cause = Some(Cause::Device);
            }
            script.push(progress(Progress::Started {
                id: test.clone(),
                line: None,
                timeout: None,
            }));
            script.push(progress(Progress::Finished {
                last: attempt,
                earlier: Vec::new(),
                unmet: Vec::new(),
                lack: lack.filter(|&lack| lack == Lack::Memory),
            }));
            process.reserved = tests.get(index + 1).or(next).cloned();
            if fails {
                process.failed |= self.options.retries == 0 && lack != Some(Lack::Memory);
                leaves = lack.is_none() && self.rng.u8(..4) == 0;
                break;
            }
        }
        if leaves {
            script.push(control(Control::GpuContextLost));
        }
        script.push(control(if leaves { Control::Leaving } else { Control::Ready }));
        script
    }

    fn workers_of(&self, is_wanted: impl Fn(&Case) -> bool) -> HashSet<WorkerId> {
        self.cases
            .iter()
            .filter(|case| is_wanted(case))
            .map(|case| self.runs[&case.id][0])
            .collect()
    }
}
