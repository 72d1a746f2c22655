//! The one event loop. It feeds a core, carries out the core's commands, and emits the events.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::pin::{Pin, pin};

use gpu_test_report::{Test, Worker};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::lease_env;
use super::limits::EventFilter;
use crate::core::stacks::without_framework;
use crate::core::{CommandOf, Core, collective};
use crate::os::files;
use crate::protocol::{Command, Ending, ExitReport, Input, Notice, WorkerId};
use crate::session::gpu_use::GpuUse;
use crate::session::{Incoming, Launch, Outbox, Supervised, sleep_until_if_any};
use crate::{Event, Gpus, Options, Reservation, Summary};

pub(super) type Sender<C> = mpsc::Sender<Incoming<<C as Core>::Update>>;
/// Supervises one worker's processes until all have ended.
pub(super) type Task = Pin<Box<dyn Future<Output = Supervised> + Send>>;

/// The part of the I/O that depends on the kind of work.
pub(super) trait Engine<C: Core> {
    fn start(&mut self, spec: C::Spec, launch: Launch<C::Update, C::Request>) -> io::Result<Task>;

    /// Starts the tasks that last as long as the suite. They must end once `sender` is closed.
    fn begin(&mut self, _sender: &Sender<C>, _tasks: &mut JoinSet<()>) -> io::Result<()> {
        Ok(())
    }

    /// Sees each update before the core does.
    fn on_update(&mut self, worker: WorkerId, update: &mut C::Update);

    /// Sees the end of each worker before the core does.
    fn on_exit(&mut self, _worker: WorkerId, _report: &mut ExitReport) {}

    /// Sees each event of the core before the caller does. `file` is a finished test's.
    fn on_event(&mut self, _event: &mut Event, _file: Option<&Path>) {}

    /// Whether the process only controlled workers, and so is not listed among them.
    fn is_controller(&self, _worker: WorkerId) -> bool {
        false
    }

    /// Completes the summary once the suite is over, and may return a last event.
    fn finish(&mut self, _summary: &mut Summary) -> Option<Event> {
        None
    }
}

struct WorkerHandle<R> {
    requests: mpsc::UnboundedSender<R>,
    slow: mpsc::UnboundedSender<Event>,
    end: Option<oneshot::Sender<Ending>>,
    /// What [`Event::Worker`] will say.
    record: Worker,
}

struct EventLoop<'a, C: Core, E, F> {
    options: &'a Options,
    engine: E,
    on_event: F,
    start: Instant,
    sender: Sender<C>,
    tasks: JoinSet<()>,
    /// Unlike the other tasks, these are not waited for as the suite ends.
    gpu_checks: JoinSet<()>,
    workers: HashMap<WorkerId, WorkerHandle<C::Request>>,
    filter: EventFilter,
}

pub(super) async fn run<C: Core>(
    options: &Options,
    mut core: C,
    engine: impl Engine<C>,
    cancel: impl Future<Output = String>,
    on_event: impl FnMut(Event),
) -> io::Result<Summary> {
    let start = Instant::now();
    let (sender, mut inbox) = mpsc::channel(64);
    let mut state = EventLoop {
        options,
        engine,
        on_event,
        start,
        sender,
        tasks: JoinSet::new(),
        gpu_checks: JoinSet::new(),
        workers: HashMap::new(),
        filter: EventFilter::default(),
    };
    state.engine.begin(&state.sender, &mut state.tasks)?;
    let mut cancel = pin!(cancel);
    let mut is_cancelled = false;
    let mut other_suites = options.gpus.reservation.as_ref().map(Reservation::changes);
    let mut input = Some(Input::Tick);
    let mut summary = loop {
        for command in input.map(|input| core.advance(start.elapsed(), input)).unwrap_or_default() {
            state.execute(command);
        }
        if let Some(summary) = core.summary() {
            break summary;
        }
        let wake = core.next_wake().map(|wake| start + wake);
        // Messages come before the clock: if this process was held up, a test may be over already.
        input = tokio::select! {
            biased;
            reason = &mut cancel, if !is_cancelled => {
                is_cancelled = true;
                Some(Input::Cancel { reason })
            }
            Some(incoming) = inbox.recv() => state.route(incoming),
            () = sleep_until_if_any(wake) => Some(Input::Tick),
            Some(()) = async { other_suites.as_mut()?.changed().await.ok() } => Some(Input::Tick),
        };
        // A flood of output must not keep the clock from being read.
        if input.is_none() && wake.is_some_and(|wake| wake <= Instant::now()) {
            input = Some(Input::Tick);
        }
    };
    for event in state.filter.rest().into_iter().chain(state.engine.finish(&mut summary)) {
        (state.on_event)(event);
    }
    state.gpu_checks.abort_all();
    inbox.close();
    while state.tasks.join_next().await.is_some() {}
    Ok(summary)
}

impl<C: Core, E: Engine<C>, F: FnMut(Event)> EventLoop<'_, C, E, F> {
    /// Handles what needs no decision, and returns what does.
    fn route(&mut self, incoming: Incoming<C::Update>) -> Option<Input<C::Update>> {
        match incoming {
            Incoming::Input(mut input) => {
                if let Input::Update { worker, update } = &mut input {
                    self.engine.on_update(*worker, update);
                } else if let Input::Exited { worker, report } = &mut input {
                    self.engine.on_exit(*worker, report);
                    self.remove_worker(*worker, report);
                }
                return Some(input);
            }
            Incoming::Event(mut event) => {
                if let Event::Slow { stacks, .. } = &mut event {
                    *stacks =
                        stacks.as_deref().and_then(|text| explained(text, &self.options.root));
                }
                (self.on_event)(self.filter.apply(event)?);
            }
            Incoming::CleaningUp(tree) => drop(self.tasks.spawn(async { drop(tree.end().await) })),
        }
        None
    }

    fn execute(&mut self, command: CommandOf<C>) {
        match command {
            Command::Start { worker, gpus, sharers, spec } => {
                self.start_worker(worker, &gpus, sharers, spec);
            }
            Command::Send { worker, request } => {
                if let Some(handle) = self.workers.get(&worker) {
                    let _ = handle.requests.send(request);
                }
            }
            Command::End { worker, ending } => {
                let handle = self.workers.get_mut(&worker);
                if let Some(end) = handle.and_then(|handle| handle.end.take()) {
                    let _ = end.send(ending);
                }
            }
            Command::CheckGpus { worker, gpus } => self.check_gpus(worker, gpus),
            Command::Report { test, file } => self.emit(Event::Finished(test), file.as_deref()),
            Command::AnnounceSlow { worker, what, notice: Notice { elapsed, is_first } } => {
                let usual = self.options.durations.get(&what).copied();
                let event = Event::Slow { what, elapsed, usual, stacks: None };
                match self.workers.get(&worker).filter(|_| is_first) {
                    Some(handle) => drop(handle.slow.send(event)),
                    None => self.emit(event, None),
                }
            }
            Command::Emit(event) => self.emit(event, None),
        }
    }

    fn emit(&mut self, mut event: Event, file: Option<&Path>) {
        if let Event::Retrying(test) | Event::Finished(test) = &mut event {
            complete(test, &self.options.root);
        }
        self.engine.on_event(&mut event, file);
        (self.on_event)(event);
    }

    fn start_worker(&mut self, worker: WorkerId, gpus: &[usize], sharers: usize, spec: C::Spec) {
        let machine = &self.options.gpus;
        let mut record = Worker::new(worker);
        record.gpus = gpus.iter().map(|&gpu| machine.ids[gpu].clone()).collect();
        record.start = self.start.elapsed().as_secs_f64();
        let gpus = record.gpus.clone();
        let lease_env = lease_env::of(self.options, &gpus, sharers);
        let gpu_use = GpuUse::new(machine.monitor.clone(), gpus.clone());
        let (request_sender, requests) = mpsc::unbounded_channel();
        let (end_sender, end) = oneshot::channel();
        let (slow_sender, slow) = mpsc::unbounded_channel();
        let handle = WorkerHandle {
            requests: request_sender,
            slow: slow_sender,
            end: Some(end_sender),
            record,
        };
        self.workers.insert(worker, handle);
        let outbox = Outbox { worker, sender: self.sender.clone() };
        let launch = Launch { gpus, gpu_use, lease_env, outbox, requests, slow, end };
        let task = self.engine.start(spec, launch);
        let outbox = Outbox { worker, sender: self.sender.clone() };
        self.tasks.spawn(async move {
            let supervised = match task {
                Ok(task) => task.await,
                Err(error) => Err(outbox.cannot("prepare a worker", &error).await),
            };
            let report = supervised.unwrap_or_else(ExitReport::new);
            let _ = outbox.sender.send(Incoming::Input(Input::Exited { worker, report })).await;
        });
    }

    fn remove_worker(&mut self, worker: WorkerId, report: &ExitReport) {
        if let Some(WorkerHandle { mut record, .. }) = self.workers.remove(&worker)
            && !self.engine.is_controller(worker)
        {
            record.duration = self.start.elapsed().as_secs_f64() - record.start;
            record.peak_gpu_memory = report.peak_gpu_memory;
            (self.on_event)(Event::Worker(record));
        }
        while self.tasks.try_join_next().is_some() {}
    }

    fn check_gpus(&mut self, worker: WorkerId, gpus: Vec<usize>) {
        let mut checks = JoinSet::new();
        let Gpus { ids, monitor: Some(monitor), .. } = &self.options.gpus else { return };
        let monitor = monitor.clone();
        let checked: Vec<_> = gpus.into_iter().map(|gpu| (gpu, ids[gpu].clone())).collect();
        for &(gpu, _) in &checked {
            let fault = monitor.fault(&ids[gpu]);
            checks.spawn(async move { Some((gpu, fault.await?)) });
        }
        let sender = self.sender.clone();
        self.gpu_checks.spawn(async move {
            let faults = checks.join_all().await.into_iter().flatten().collect();
            let error = |(gpu, id): (usize, String)| Some((gpu, monitor.take_hardware_error(&id)?));
            let errors = checked.into_iter().filter_map(error).collect();
            let _ =
                sender.send(Incoming::Input(Input::GpusChecked { worker, faults, errors })).await;
        });
    }
}

fn explained(stacks: &str, root: &Path) -> Option<String> {
    let stacks = without_framework(stacks)?;
    let explanation = collective::explain(&stacks, root).map(|text| text + "\n\n");
    Some(explanation.unwrap_or_default() + &stacks)
}

/// Names files from the project's root, and says which rank a hung test waits for.
fn complete(test: &mut Test, root: &Path) {
    for attempt in test.attempts_mut() {
        collective::add_to(attempt, root);
        if let Some(within) = attempt.file.as_ref().and_then(|file| file.strip_prefix(root).ok()) {
            attempt.file = Some(files::with_slashes(within));
        }
    }
}
