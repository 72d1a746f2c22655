//! The core for pytest suites: it starts workers, and tells each which tests to run.
//!
//! A test is at all times in exactly one place: its pool's queue, one worker's claim, running, or
//! reported. So each test gets exactly one result.

mod closing;
mod controller;
mod dispatch;
mod exits;
mod gpu_check;
mod hosting;
mod leases;
mod messages;
mod pools;
mod prerequisites;
mod reuse;
mod scaling;
mod sharding;
#[cfg(test)]
mod simulation;
mod starting;
mod workers;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_process::Signal;
use gpu_test_report::{Outcome, Status, Test};

use self::dispatch::Batch;
use self::gpu_check::GpuHealth;
use self::hosting::{Host, Hosting};
use self::leases::LastPass;
use self::pools::{DispatchMode, PendingTest, Pool, PoolId, Pools};
use self::prerequisites::{Prerequisites, Resolution};
use self::reuse::Reuse;
use self::scaling::Scaling;
use self::sharding::{Sharding, Uncollected};
use self::workers::{Worker, Workers, members};
use super::activity::Phase;
use super::results::ResultTable;
use super::stop::Stop;
use super::{Core, order, quarantine};
use crate::protocol::{
    CollectedTest, Command, Ending, Input, Instruction, Location, PytestConfig, Resources, Scope,
    WorkerCommand, WorkerId, WorkerSpec, WorkerUpdate,
};
use crate::{Event, Options, Summary};

const NO_WORKER: &str = "no worker could be started for it";

pub(crate) struct PytestCore {
    options: Options,
    /// Known once the first worker has read pytest's options.
    config: Option<PytestConfig>,
    now: Duration,
    pools: Pools,
    workers: Workers,
    gpus: GpuHealth,
    /// Whether the suite has work and no worker, since other suites have the GPUs.
    awaits_gpus: bool,
    last_pass: LastPass,
    sharding: Sharding,
    results: ResultTable,
    /// The id of each reported file that gave no tests, and whether that was a skip.
    uncollected: HashSet<(String, bool)>,
    /// The ids that the first of several workers has collected.
    first_collection: HashSet<String>,
    counts: Counts,
    prerequisites: Prerequisites,
    reuse: Reuse,
    /// Under `--lf`, the listed files that have no failure on record. `None` if they are not to run.
    spare_files: Option<Vec<Location>>,
    /// Whether a session that collected everything had no tests and exited with 0, as a conftest
    /// can make it. `None` until such a session has ended, or has been started to find out.
    allows_no_tests: Option<bool>,
    hosting: Hosting,
    /// The signals that a script has sent its pytest.
    signals: Vec<Signal>,
    stop: Option<Stop>,
    is_over: bool,
    commands: Vec<WorkerCommand>,
}

#[derive(Default)]
struct Counts {
    workers_started: usize,
    restarts: u32,
    /// Includes the tests that were left to other shards.
    tests_collected: usize,
}

impl Core for PytestCore {
    type Spec = WorkerSpec;
    type Request = Instruction;
    type Update = WorkerUpdate;

    fn advance(&mut self, now: Duration, input: Input<WorkerUpdate>) -> Vec<WorkerCommand> {
        self.now = now;
        self.read_reservation();
        match input {
            Input::Tick => self.for_each_worker(|worker| worker.check_clock(now)),
            Input::Update { worker, update } => self.on_update(worker, update),
            Input::Exited { worker, report } if self.is_controller(worker) => {
                self.on_controller_exit(&report);
            }
            Input::Exited { worker, report } => self.on_exit(worker, report),
            Input::GpusChecked { worker, faults, errors } => {
                self.on_gpus_checked(worker, &faults, &errors);
            }
            Input::Cancel { reason } => self.interrupt(Stop::Cancelled { reason }),
            Input::Shortage { reason } => self.interrupt(Stop::Shortage { reason }),
            Input::Signalled { signal } => self.signals.push(signal),
        }
        let is_listed = !self.is_over && self.pools.get(0).is_collected && self.pools.is_idle();
        if is_listed && let Some((files, events)) = self.sharding.divide_files() {
            self.on_divided(events);
            self.open_files(files);
        }
        // Checked on every input, since busy workers may leave no room for a tick.
        if self.pending_deadline().is_some_and(|deadline| deadline <= now) {
            self.interrupt(Stop::Deadline);
        }
        if self.max_failures().is_some_and(|most| self.results.failures() >= most) {
            self.stop.get_or_insert(Stop::Failures { count: self.results.failures() });
        }
        self.answer_waiting_workers();
        self.fill_slots();
        // Filling the slots may have stopped the suite.
        self.answer_waiting_workers();
        self.open_spare_files();
        self.look_for_any_test();
        self.resolve_held_skips();
        if self.is_at_rest() && !self.is_over {
            self.finish();
        }
        self.update_reservation();
        self.update_controller();
        std::mem::take(&mut self.commands)
    }

    fn next_wake(&self) -> Option<Duration> {
        let controller = match &self.hosting.host {
            Host::Controller(controller) => Some(&controller.process),
            _ => None,
        };
        let processes = self.workers.values().chain(controller);
        let clocks = processes.filter_map(|process| process.activity.next_wake());
        clocks.chain(self.pending_deadline()).min()
    }

    fn summary(&self) -> Option<Summary> {
        if !self.is_over {
            return None;
        }
        let may_pass = self.counts.tests_collected > 0 || self.allows_no_tests == Some(true);
        let mut summary =
            self.gpus.pool.complete(self.results.summary(self.stop.as_ref(), may_pass));
        summary.has_no_tests |=
            summary.status == Status::Passed && self.counts.tests_collected == 0;
        let junit = self.config.as_ref().and_then(|config| config.junit.clone());
        // pytest's own file would leave out the tests that never ran, and could look green.
        let would_look_green = self.results.failures() == 0 && !self.results.is_green();
        let is_cut_short = self.is_interrupted() || would_look_green;
        if matches!(self.hosting.host, Host::Gone { is_whole: true }) && !is_cut_short {
            summary.written_junit = junit;
        } else {
            summary.junit = junit;
        }
        Some(summary)
    }
}

impl PytestCore {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            options: options.clone(),
            config: None,
            now: Duration::ZERO,
            pools: Pools::new(options.isolation),
            workers: Workers::new(),
            gpus: GpuHealth::new(&options.gpus),
            awaits_gpus: false,
            last_pass: LastPass::default(),
            sharding: Sharding::new(options),
            results: ResultTable::new(options),
            uncollected: HashSet::new(),
            first_collection: HashSet::new(),
            counts: Counts::default(),
            prerequisites: Prerequisites::default(),
            reuse: Reuse::new(options.earlier.clone()),
            // Shards have to agree on their files before they run any.
            spare_files: if options.shard.is_none() { Some(Vec::new()) } else { None },
            allows_no_tests: None,
            hosting: Hosting::default(),
            signals: Vec::new(),
            stop: None,
            is_over: false,
            commands: Vec::new(),
        }
    }

    fn add_listing(&mut self, pool: PoolId, files: Vec<Location>, folders: Vec<Location>) {
        self.pools.get_mut(pool).is_collected = true;
        if let Some(files) = self.sharding.filter_listed(files) {
            self.open_files(files);
        }
        for folder in folders {
            self.pools.open(Scope::Listing(Some(folder)));
        }
    }

    fn open_files(&mut self, files: Vec<Location>) {
        self.commands.push(Command::Emit(Event::Listed(files.len())));
        let describe = |file: &Location| (file.id.clone(), file.path.clone());
        for file in order::of_files(&self.options, self.pools.slots > 1, files, describe) {
            self.pools.open(Scope::File(file));
        }
    }

    fn add_tests(&mut self, pool: PoolId, files: Vec<PathBuf>, mut tests: Vec<CollectedTest>) {
        self.pools.get_mut(pool).is_collected = true;
        if let Pool { scope: Scope::File(own), collects_all: true, .. } = self.pools.get(pool) {
            tests.retain(|test| files[test.file] == own.path);
        }
        order::apply_sequence(&self.options.selection.sequence, &mut tests);
        self.counts.tests_collected += tests.len();
        let events = self.sharding.retain_own(&mut tests, &self.pools.get(pool).scope);
        self.on_divided(events);
        let ids = |tests: &[CollectedTest]| tests.iter().map(|test| test.id.clone()).collect();
        self.commands.push(Command::Emit(Event::Collected(ids(&tests))));
        if self.reuse.is_on {
            self.report_reused(&files, &mut tests);
        }
        if self.leaves_tests_out() && self.pools.dispatch_mode(pool) == DispatchMode::Shared {
            self.pools.shared_ids = ids(&tests);
        }
        let tests = order::of_tests(&self.options, self.pools.slots > 1, &files, tests);
        // Such a collector needs all GPUs, so no file's tests may start before all are collected.
        if self.options.gpus.exclusive && self.gpus.pool.narrows(Resources::default()) {
            self.pools.postpone(pool);
        }
        self.pools.add_tests(pool, files, tests, &self.gpus.pool, &self.options.need_all_gpus);
        self.defer_refused(pool);
    }

    /// Whether workers collect tests that none of them runs.
    fn leaves_tests_out(&self) -> bool {
        self.options.shard.is_some() || self.reuse.is_on || !self.options.selection.is_all()
    }

    /// As pytest does, runs everything if none of the tests that failed last time is left.
    fn open_spare_files(&mut self) {
        if self.stop.is_none()
            && self.is_at_rest()
            && let Some(files) = self.spare_files.take_if(|files| !files.is_empty())
        {
            self.open_files(files);
            self.fill_slots();
        }
    }

    /// An empty shard passes and an empty selection fails, so a shard whose files gave no test
    /// collects the files of other shards until it has seen one.
    fn look_for_any_test(&mut self) {
        let is_empty = self.counts.tests_collected == 0 && self.results.is_green();
        let must_look = is_empty && self.stop.is_none() && self.is_at_rest();
        if must_look && let Some(file) = self.sharding.take_other_file() {
            self.pools.open(Scope::File(file));
            self.fill_slots();
        }
    }

    /// Once nothing else runs, reports or runs again the tests that were skipped for others.
    fn resolve_held_skips(&mut self) {
        while self.is_at_rest() && self.resolve_held_skip() {
            self.fill_slots();
        }
    }

    /// Returns `false` if no result is held.
    fn resolve_held_skip(&mut self) -> bool {
        if let Some(tests) = self.reuse.take_in_doubt() {
            self.pools.add_whole_file(tests);
            return true;
        }
        match self.prerequisites.resolve() {
            Some(Resolution::Final(test, mut result)) => {
                self.gpus.pool.doubt_skip(&mut result, false);
                self.settle(test, *result);
            }
            Some(Resolution::RunAgain(test)) => self.pools.add_retry(test),
            None => return false,
        }
        true
    }

    /// Reports the pool's tests that ask for more GPUs than are left.
    fn settle_too_big(&mut self, pool: PoolId) {
        for test in self.pools.take_too_big(pool, self.gpus.pool.healthy()) {
            let result = self.gpus.pool.no_gpu_left(&test.id);
            self.settle(test, result);
        }
    }

    /// Tells a worker which of the tests that it has collected are for it.
    fn select(&mut self, id: WorkerId, pool: PoolId) {
        self.settle_too_big(pool);
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.has_selection = true;
        let tests = if worker.is_collector {
            Vec::new()
        } else {
            worker.claim.selection(pool, &mut self.pools)
        };
        self.commands.push(Command::Send { worker: id, request: Instruction::Select { tests } });
    }

    /// Answers a worker that is ready.
    fn dispatch(&mut self, id: WorkerId, pool: PoolId) {
        self.settle_too_big(pool);
        let may_run = self.stop.is_none() && self.scaling().may_run(&self.workers[&id]);
        let Some(mut worker) = self.workers.remove(&id) else { return };
        // A collector that has been told to stop still has the slot of a worker that is to come.
        let has_stopped = |other: &&Worker| other.is_collector && !other.claim.is_waiting();
        let unstarted = members(&self.workers, pool).filter(has_stopped).count();
        let others = self.workers.values_mut().filter(|other| other.pool == pool);
        let others = others.map(|other| &mut other.claim).collect();
        let batch = if may_run {
            worker.claim.next_batch(pool, &mut self.pools, others, unstarted)
        } else {
            None
        };
        let instruction = batch.map(|Batch { tests, next }| {
            let failures = self.prerequisites.failures.clone();
            Instruction::Run { tests, next, failures }
        });
        let phase = if instruction.is_some() { Phase::Testing } else { Phase::Exiting };
        worker.activity.enter(phase, self.now);
        worker.has_instruction = true;
        let request = instruction.unwrap_or_else(|| {
            worker.claim.close(&mut self.pools);
            Instruction::Stop {}
        });
        self.workers.insert(id, worker);
        self.commands.push(Command::Send { worker: id, request });
    }

    /// Ends every worker. A cancellation outranks any other reason to stop.
    fn interrupt(&mut self, stop: Stop) {
        if !matches!(self.stop, Some(Stop::Cancelled { .. })) {
            self.stop = Some(stop);
        }
        self.for_each_worker(|worker| worker.kill(Ending::Interrupted));
        // An interrupted run has no time to wait for the checks of GPUs.
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            self.on_gpus_checked(id, &[], &[]);
        }
    }

    /// Reports a test's result, or queues its next try.
    fn settle(&mut self, test: PendingTest, result: Test) {
        self.settle_with_reruns(test, result, 0);
    }

    /// A rerun plugin that has died with the test had `reruns_left` for it, which come before retries.
    fn settle_with_reruns(&mut self, test: PendingTest, mut result: Test, reruns_left: u32) {
        let Some(mut test) = self.reuse.unless_in_doubt(test, &mut result) else {
            return self.report_shared_teardown(result);
        };
        result.last.parameters.clone_from(&test.parameters);
        if result.outcome.is_failure() && result.file.is_none() {
            result.last.file = Some(test.file.to_path_buf());
            result.last.line = test.line;
        }
        let has_try_left = reruns_left > 0 || self.results.allows_retry(test.try_number);
        if let Some(retrying) = self.results.hold(test.key, result, has_try_left) {
            self.commands.push(Command::Emit(retrying));
            test.reruns_left = reruns_left.checked_sub(1);
            test.try_number += u32::from(reruns_left == 0);
            self.pools.add_retry(test);
        } else if let Some(mut result) = self.results.release(test.key) {
            self.note_last_pass(&test, &mut result);
            let is_quarantined = quarantine::holds(&self.options.quarantine, &test.id);
            self.prerequisites.note(&test, &result, is_quarantined);
            self.report(result, Some(test.file.to_path_buf()), test.line);
        }
    }

    /// Every worker finds the same broken file, and only one result says so. But a skip must not
    /// hide an error with its id, as that of a namesake in another folder.
    fn report_uncollected(&mut self, entry: Uncollected) {
        let Some(Uncollected { mut result, file }) = self.sharding.filter_uncollected(entry) else {
            return;
        };
        if self.uncollected.insert((result.id.clone(), result.outcome == Outcome::Skipped)) {
            result.id = self.results.unique_id(&result.id);
            self.report(result, file, None);
        }
    }

    /// Emits the events of a division among shards, and reports what was held back until then.
    fn on_divided(&mut self, events: Vec<Event>) {
        self.commands.extend(events.into_iter().map(Command::Emit));
        for entry in self.sharding.release_held() {
            self.report_uncollected(entry);
        }
    }

    /// Reports a fault that belongs to no test, under an id that no other result has.
    fn report_fault(&mut self, pool: PoolId, mut fault: Test) {
        if let Scope::File(file) = &self.pools.get(pool).scope {
            fault.id = format!("{} {}", file.id, fault.id);
        }
        fault.id = self.results.unique_id(&fault.id);
        self.report_unexcused(fault);
    }

    fn for_each_worker(&mut self, step: impl FnMut(&mut Worker) -> Option<WorkerCommand>) {
        let controller = self.hosting.controller().map(|controller| &mut controller.process);
        self.commands.extend(self.workers.values_mut().chain(controller).filter_map(step));
    }

    fn scaling(&self) -> Scaling<'_> {
        let at_stake = self.results.failures() + self.results.held();
        let only_retries = self.max_failures().is_some_and(|most| at_stake >= most);
        Scaling { pools: &self.pools, workers: &self.workers, gpus: &self.gpus.pool, only_retries }
    }

    /// Whether no worker is running, and none is about to.
    fn is_at_rest(&self) -> bool {
        self.workers.is_empty() && !self.awaits_gpus
    }

    fn pending_deadline(&self) -> Option<Duration> {
        self.options.deadline.filter(|_| !self.is_over && !self.is_interrupted())
    }

    fn is_interrupted(&self) -> bool {
        self.stop.as_ref().is_some_and(Stop::interrupts)
    }

    fn max_failures(&self) -> Option<usize> {
        if self.options.fail_fast { Some(1) } else { self.config.as_ref()?.max_failures }
    }
}
