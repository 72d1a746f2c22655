//! Drives the pytest core with simulated workers and a fake clock. A seed picks the suite, the
//! options, the faults and the order in which everything happens.

mod process;
mod properties;
mod side_by_side;
mod suite;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use gpu_test_process::{Exit, Signal};
use gpu_test_report::{Outcome, Split, Test};

use self::process::{Process, Step, control, exit_with, progress};
use self::suite::{Case, Need};
use super::PytestCore;
use crate::core::Core;
use crate::protocol::{
    Command, Control, Ending, ExitReport, Input, Progress, PytestConfig, WorkerCommand, WorkerId,
    WorkerUpdate,
};
use crate::{Event, Options, Summary};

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

impl World {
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
            Command::Emit(_) | Command::AnnounceSlow { .. } => {}
        }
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

    fn workers_of(&self, is_wanted: impl Fn(&Case) -> bool) -> HashSet<WorkerId> {
        self.cases
            .iter()
            .filter(|case| is_wanted(case))
            .map(|case| self.runs[&case.id][0])
            .collect()
    }
}
