//! The one loop that owns a suite's state. It feeds the schedule, and does what that decides.

use std::collections::{HashMap, HashSet};
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use gpu_test_report::{Status, Test};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::death::{Death, Ending};
use crate::last_failed::LastFailed;
use crate::limits::{Details, LiveOutput};
use crate::protocol::settings::{CaptureFiles, GpuSettings, SnapshotSettings, WorkerSettings};
use crate::protocol::snapshot::PreloadHint;
use crate::protocol::worker::{Control, PytestConfig};
use crate::roster::Roster;
use crate::schedule::{Command, Input, Schedule, Scope, Spawn, WorkerId};
use crate::scratch::Scratch;
use crate::snapshot::{self, Snapshot};
use crate::system::files;
use crate::worker::{self, Launch, Reins};
use crate::{Event, Gpus, Isolation, Options, Shard, Share, Summary, Work, hosting, link, rerun};

/// How long the snapshot may spend on one import, if the suite has no timeout.
const IMPORT_LIMIT: Duration = Duration::from_mins(5);

/// The run's temporary files could not be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot prepare a temporary folder for the run")]
pub struct Error(#[source] io::Error);

/// From the tasks that tend processes.
pub(crate) enum News<I = Input> {
    Input(I),
    Event(Event),
    Importing(PreloadHint),
    GpuMemory(WorkerId, u64),
}

pub(crate) type Outbox<I = Input> = mpsc::Sender<News<I>>;

/// Runs a suite, calling `on_event` as things happen.
///
/// If `cancel` ends, with the reason, every process is ended and this returns within 7 s.
///
/// # Panics
///
/// Outside a Tokio runtime that has I/O and time enabled.
pub async fn run(
    options: &Options,
    cancel: impl Future<Output = String>,
    mut on_event: impl FnMut(Event),
) -> Result<Summary, Error> {
    let mut options = options.clone();
    options.fork &= snapshot::IS_POSSIBLE;
    let is_hosted = options.work != Work::Pytest || !options.launcher.is_empty();
    if is_hosted && options.shard.is_some() {
        let reason = "a suite that starts its own processes cannot be divided among shards";
        return Ok(Summary::new(Status::Error, Some(reason.into()), Some("run it on one".into())));
    }
    if is_hosted {
        hosting::drop_unusable(&mut options).map(Event::Warning).map(&mut on_event);
    }
    if let Some(seats) = options.gpus.seats() {
        let Some(seats) = NonZeroUsize::new(seats) else { return Ok(too_few_gpus(&options.gpus)) };
        options.workers = Some(options.workers.map_or(seats, |workers| workers.min(seats)));
    } else if options.gpus.per_worker.is_some() {
        on_event(Event::Warning(
            "there is no GPU to share out, so the tests run without one".into(),
        ));
    }
    if is_hosted {
        return hosting::run(&options, cancel, on_event).await.map_err(Error);
    }
    let (options, start) = (&options, Instant::now());
    let (outbox, mut inbox) = mpsc::channel(64);
    let mut supervisor = Supervisor::new(options, start, outbox, on_event).map_err(Error)?;
    let mut schedule = Schedule::new(options);
    let (mut cancel, mut cancelled) = (pin!(cancel), false);

    let mut input = Some(Input::Tick);
    loop {
        if let Some(input) = input {
            for command in schedule.advance(start.elapsed(), input) {
                supervisor.obey(command);
            }
        }
        if let Some(summary) = schedule.summary() {
            return Ok(supervisor.finish(summary).await);
        }
        // News comes before the clock: if this process was held up, a test may be over already.
        input = tokio::select! {
            biased;
            reason = &mut cancel, if !cancelled => {
                cancelled = true;
                Some(Input::Cancel(reason))
            }
            Some(news) = inbox.recv() => supervisor.sort(news),
            () = link::at(schedule.next_wake().map(|wake| start + wake)) => Some(Input::Tick),
        };
        // A flood of output must not keep the clock from being read.
        if input.is_none() && schedule.next_wake().is_some_and(|wake| wake <= start.elapsed()) {
            input = Some(Input::Tick);
        }
    }
}

pub(crate) fn name_files_from(root: &Path, test: &mut Test) {
    for attempt in test.earlier.iter_mut().chain([&mut test.last]) {
        if let Some(within) = attempt.file.as_ref().and_then(|file| file.strip_prefix(root).ok()) {
            attempt.file = Some(files::with_slashes(within));
        }
    }
}

fn too_few_gpus(gpus: &Gpus) -> Summary {
    let (each, installed) = (gpus.per_worker.map_or(1, Share::cards), gpus.ids.len());
    let reason = format!("each worker needs {each} GPUs, and this machine has {installed}");
    Summary::new(Status::Error, Some(reason), Some("lower `gpus-per-worker`".into()))
}

struct Supervisor<'a, F> {
    options: &'a Options,
    on_event: F,
    outbox: Outbox,
    tasks: JoinSet<()>,
    /// Unlike the other tasks, these are not waited for.
    checks: JoinSet<()>,
    workers: HashMap<WorkerId, Reins>,
    roster: Roster,
    /// The snapshot, and the sender whose drop ends it.
    snapshot: Option<(Snapshot, oneshot::Sender<()>)>,
    scratch: Scratch,
    run_id: String,
    pytest: Option<PytestConfig>,
    anchors: Vec<PathBuf>,
    last_failed: Option<LastFailed>,
    live_output: LiveOutput,
    details: Details,
    has_header: bool,
    footers: HashSet<String>,
}

impl<'a, F: FnMut(Event)> Supervisor<'a, F> {
    fn new(options: &'a Options, start: Instant, outbox: Outbox, on_event: F) -> io::Result<Self> {
        let scratch = Scratch::create(options)?;
        let mut tasks = JoinSet::new();
        let mut snapshot = None;
        if options.fork {
            let import_limit = options.timeout.unwrap_or(IMPORT_LIMIT).as_secs_f64();
            let door = scratch
                .door("snapshot", SnapshotSettings { import_limit_seconds: import_limit })?;
            let (end, ended) = oneshot::channel();
            let command = scratch.command("snapshot", &door);
            let (handle, task) = Snapshot::new(command, door.listener, outbox.clone(), ended);
            let is_parallel = options.workers.is_some_and(|workers| workers.get() > 1);
            handle.set_eager(is_parallel || options.isolation != Isolation::None);
            tasks.spawn(task);
            snapshot = Some((handle, end));
        }
        Ok(Self {
            options,
            on_event,
            outbox,
            tasks,
            checks: JoinSet::new(),
            workers: HashMap::new(),
            roster: Roster::new(start),
            snapshot,
            scratch,
            run_id: format!("{:032x}", fastrand::u128(..)),
            pytest: None,
            anchors: Vec::new(),
            last_failed: None,
            live_output: LiveOutput::new(),
            details: Details::default(),
            has_header: false,
            footers: HashSet::new(),
        })
    }

    /// Deals with what needs no decision, and returns what does.
    fn sort(&mut self, news: News) -> Option<Input> {
        let event = match news {
            News::Event(Event::Output(lines)) => Event::Output(self.live_output.admit(lines)?),
            News::Importing(lesson) => {
                self.snapshot.as_ref()?.0.learn(lesson);
                return None;
            }
            News::GpuMemory(id, bytes) => {
                self.roster.note_memory(id, bytes);
                return None;
            }
            News::Event(Event::Header(text)) => {
                (!std::mem::replace(&mut self.has_header, true)).then_some(Event::Header(text))?
            }
            News::Event(Event::Footer(text)) => {
                self.footers.insert(text.clone()).then_some(Event::Footer(text))?
            }
            News::Event(event) => event,
            News::Input(mut input) => {
                self.take_note(&mut input);
                return Some(input);
            }
        };
        (self.on_event)(event);
        None
    }

    fn take_note(&mut self, input: &mut Input) {
        match input {
            Input::Control(_, Control::Configured(pytest)) if self.pytest.is_none() => {
                self.last_failed = pytest.cache.as_deref().map(LastFailed::load);
                self.pytest = Some(pytest.clone());
            }
            Input::Control(_, Control::Listed { option_conftests: anchors, .. })
                if self.anchors.is_empty() =>
            {
                self.anchors.clone_from(anchors);
            }
            Input::Spawned(1..) if self.options.isolation == Isolation::None => {
                self.snapshot.iter().for_each(|(snapshot, _)| snapshot.set_eager(false));
            }
            Input::Control(_, Control::Collected { .. }) => {
                self.snapshot.iter().for_each(|(snapshot, _)| snapshot.release());
            }
            Input::Progress(_, progress) => self.details.admit_all(progress),
            Input::Control(_, Control::TeardownFailed { attempt }) => self.details.admit(attempt),
            Input::Gone(id, _) => {
                self.workers.remove(id);
                self.roster.end(*id).map(Event::Worker).map(&mut self.on_event);
                while self.tasks.try_join_next().is_some() {}
            }
            Input::Control(..)
            | Input::Tick
            | Input::Spawned(_)
            | Input::Checked(..)
            | Input::Cancel(_) => {}
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Spawn(spawn) => {
                if let Err(error) = self.spawn(&spawn) {
                    let why = Ending::NotStarted(format!("cannot prepare a worker: {error}"));
                    let news = News::Input(Input::Gone(spawn.id, Death::silent(why)));
                    let outbox = self.outbox.clone();
                    self.tasks.spawn(async move { drop(outbox.send(news).await) });
                }
            }
            Command::Order(id, order) => {
                if let Some(worker) = self.workers.get(&id) {
                    worker.order(order);
                }
            }
            Command::End(id, why) => {
                if let Some(worker) = self.workers.get_mut(&id) {
                    worker.end(why);
                }
            }
            Command::Check(id, cards) => self.check(id, cards),
            Command::Report(test, file) => self.report(test, file.as_deref()),
            Command::Tell(event) => {
                if let (Event::Collected(ids), Some(last_failed)) = (&event, &mut self.last_failed)
                {
                    last_failed.collected(ids);
                }
                (self.on_event)(event);
            }
        }
    }

    fn check(&mut self, id: WorkerId, cards: Vec<usize>) {
        let (Gpus { ids, monitor, .. }, mut checks) = (&self.options.gpus, JoinSet::new());
        for (card, fault) in
            cards.into_iter().filter_map(|card| Some((card, monitor.as_ref()?.fault(&ids[card]))))
        {
            checks.spawn(async move { Some((card, fault.await?)) });
        }
        let outbox = self.outbox.clone();
        self.checks.spawn(async move {
            let faults = checks.join_all().await.into_iter().flatten().collect();
            let _ = outbox.send(News::Input(Input::Checked(id, faults))).await;
        });
    }

    fn spawn(&mut self, spawn: &Spawn) -> io::Result<()> {
        let id = spawn.id;
        let path = |extension| self.scratch.path().join(format!("{id}.{extension}"));
        let capture = CaptureFiles { stdout: path("out"), stderr: path("err") };
        let (scope, file) = match &spawn.scope {
            Scope::All => ("all", None),
            Scope::Listing(folder) => {
                ("listing", folder.as_ref().map(|folder| folder.path.as_path()))
            }
            Scope::File(place) => ("file", Some(place.path.as_path())),
            Scope::Nothing => ("nothing", None),
        };
        let gpus = &self.options.gpus;
        let leased: Vec<_> = spawn.gpus.iter().map(|&card| gpus.ids[card].clone()).collect();
        let lease = (leased != gpus.ids || gpus.seats().is_some())
            .then(|| (gpus.variable.clone(), leased.join(",")));
        self.roster.begin(id, leased);
        let settings = WorkerSettings {
            number: id,
            slot: spawn.seat,
            workers: self.options.workers.map(usize::from),
            shards: self.options.shard.as_ref().map_or(1, Shard::count),
            run_id: &self.run_id,
            args: &self.options.pytest_args,
            scope,
            scope_path: file,
            option_conftests: &self.anchors,
            skip: &spawn.skip,
            report_tests: spawn.name_tests,
            report_imports: self.snapshot.is_some(),
            retries: self.options.retries,
            capture: &capture,
            temp_folder: self.scratch.path().join("tmp"),
            gpus: GpuSettings { installed: gpus.ids.len(), fail_if_too_few: gpus.fail_if_too_few },
            lease_env: &lease.clone().into_iter().collect(),
        };
        let door = self.scratch.door(&id.to_string(), settings)?;
        let mut cold = self.scratch.command("worker", &door);
        cold.envs(lease);
        let monitor = gpus.monitor.clone().filter(|_| !spawn.gpus.is_empty());
        let snapshot = self.snapshot.as_ref().filter(|_| !spawn.cold);
        let fork = snapshot.map(|(snapshot, _)| (snapshot.clone(), spawn.patient));
        if id == 1 && !self.options.fork && snapshot::IS_POSSIBLE {
            (self.on_event)(Event::Note("workers start cold: forking is turned off".into()));
        }
        let (reins, task) =
            worker::tend(Launch { id, door, capture, cold, fork, monitor }, self.outbox.clone());
        self.workers.insert(id, reins);
        self.tasks.spawn(task);
        Ok(())
    }

    /// `file` is the test's own. A fault that belongs to no test has none.
    fn report(&mut self, mut test: Box<Test>, file: Option<&Path>) {
        name_files_from(&self.options.root, &mut test);
        if let (Some(file), Some(pytest)) = (file, &self.pytest) {
            if test.failure().is_some() {
                test.rerun = Some(rerun::command(self.options, &pytest.options, file, &test.id));
            }
            if let Some(last_failed) = &mut self.last_failed {
                last_failed.finished(&test);
            }
        }
        (self.on_event)(Event::Finished(test));
    }

    async fn finish(mut self, summary: Summary) -> Summary {
        if let Some(rest) = self.live_output.rest() {
            (self.on_event)(Event::Output(rest));
        }
        if let Some(Err(error)) = self.last_failed.as_ref().map(LastFailed::save) {
            (self.on_event)(Event::Warning(format!("cannot update pytest's cache: {error}")));
        }
        self.checks.abort_all();
        self.snapshot = None;
        while self.tasks.join_next().await.is_some() {}
        let summary = self.scratch.remove(summary).await;
        let pytest = self.pytest.unwrap_or_default();
        Summary { junit: pytest.junit, durations: pytest.durations, ..summary }
    }
}
