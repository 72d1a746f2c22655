//! The engine for a pytest suite, or for a script's forked call: starts workers and the snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::time::Duration;

use gpu_test_report::WarningCount;
use tokio::task::JoinSet;

use super::call::Call;
use super::event_loop::{Engine, Sender, Task};
use super::limits::DetailLimit;
use super::{rerun, unrecorded};
use crate::core::pytest::PytestCore;
use crate::protocol::{
    CaptureFiles, Conftests, Control, ExitReport, GpuSettings, PytestConfig, SnapshotSettings,
    WorkerId, WorkerSettings, WorkerSpec, WorkerUpdate,
};
use crate::session::WorkerLaunch;
use crate::session::scratch::{Endpoint, Scratch};
use crate::session::snapshot::Snapshot;
use crate::session::source::Source;
use crate::session::worker::{self, WorkerProcess};
use crate::{Event, Gpus, Isolation, Options, Shard, Summary, Work};

/// How long the snapshot may spend on one import, if the suite has no timeout.
const IMPORT_LIMIT: Duration = Duration::from_mins(5);

pub(super) struct PytestEngine<'a> {
    options: &'a Options,
    scratch: &'a Scratch,
    call: Option<&'a Call>,
    snapshot: Option<Snapshot>,
    /// Whether the snapshot has served an earlier trial, so that the first worker is forked too.
    is_warm: bool,
    run_id: String,
    config: Option<PytestConfig>,
    /// What the listing of all files has found.
    conftests: Option<Conftests>,
    controller: Option<WorkerId>,
    /// The ids that `--lf` has to run next time.
    failed: BTreeSet<String>,
    warning_count: Option<WarningCount>,
    detail_limit: DetailLimit,
}

impl<'a> PytestEngine<'a> {
    pub(super) fn new(options: &'a Options, scratch: &'a Scratch, call: Option<&'a Call>) -> Self {
        Self {
            options,
            scratch,
            call,
            snapshot: None,
            is_warm: false,
            run_id: format!("{:032x}", fastrand::u128(..)),
            config: None,
            conftests: None,
            controller: None,
            failed: BTreeSet::new(),
            warning_count: None,
            detail_limit: DetailLimit::default(),
        }
    }

    /// Uses a snapshot that outlives this engine.
    pub(super) fn sharing(self, snapshot: Option<Snapshot>, is_warm: bool) -> Self {
        Self { snapshot, is_warm, ..self }
    }

    /// Returns the handle, and a task that runs until `sender` is closed.
    pub(super) fn new_snapshot(
        &self,
        sender: Sender<PytestCore>,
    ) -> io::Result<(Snapshot, impl Future<Output = ()> + use<>)> {
        let import_limit_seconds = self.options.timeout.unwrap_or(IMPORT_LIMIT).as_secs_f64();
        let endpoint =
            self.scratch.endpoint("snapshot", SnapshotSettings { import_limit_seconds })?;
        let source = self.source("snapshot", &endpoint, &BTreeMap::new());
        Ok(Snapshot::new(source, endpoint.listener, sender))
    }

    /// `role` is `worker` or `snapshot`.
    fn source(&self, role: &str, endpoint: &Endpoint, env: &BTreeMap<String, String>) -> Source {
        if let Some(call) = self.call {
            let settings = endpoint.settings.clone();
            let is_snapshot = role == "snapshot";
            return Source::Parent { parent: call.parent.clone(), settings, is_snapshot };
        }
        let mut command = self.scratch.python_command(role, endpoint);
        command.envs(env);
        Source::Interpreter(command.into())
    }
}

impl Engine<PytestCore> for PytestEngine<'_> {
    fn begin(&mut self, sender: &Sender<PytestCore>, tasks: &mut JoinSet<()>) -> io::Result<()> {
        let options = self.options;
        if let Some(call) = self.call {
            tasks.spawn(call.pass_on_signals(sender.clone()));
        }
        if options.fork && self.snapshot.is_none() {
            let (snapshot, task) = self.new_snapshot(sender.clone())?;
            snapshot.set_eager(options.is_parallel() || options.isolation != Isolation::None);
            tasks.spawn(task);
            self.snapshot = Some(snapshot);
        }
        Ok(())
    }

    fn start(&mut self, mut spec: WorkerSpec, launch: WorkerLaunch) -> io::Result<Task> {
        let number = launch.outbox.worker;
        spec.is_cold &= !(self.is_warm && number == 0);
        // With no isolation, few forks follow the first ones, so preloading can wait for each.
        let is_lazy = number > 0 && self.options.isolation == Isolation::None;
        if is_lazy && let Some(snapshot) = &self.snapshot {
            snapshot.set_eager(false);
        }
        let gpus @ &Gpus { fail_if_too_few, .. } = &self.options.gpus;
        let path = |extension| self.scratch.path().join(format!("{number}.{extension}"));
        let capture =
            CaptureFiles { stdout: path("out"), stderr: path("err"), stack: path("stack") };
        let settings = WorkerSettings {
            suite: &self.options.name,
            number,
            spec: &spec,
            workers: self.options.workers.map(usize::from),
            shards: self.options.shard.as_ref().map_or(1, Shard::count),
            is_isolated: self.options.isolation != Isolation::None,
            earlier_results: self.options.earlier.len(),
            verbose: self.options.verbose && matches!(self.options.work, Work::Scripts(_)),
            shared_folder: self.scratch.path(),
            run_id: &self.run_id,
            args: &self.options.pytest_args,
            conftests: self.conftests.clone().unwrap_or_default(),
            report_imports: self.snapshot.is_some(),
            retries: self.options.retries,
            has_timeout: self.options.timeout.is_some(),
            terminal: self.options.terminal.as_ref(),
            quarantine: &self.options.quarantine,
            capture: &capture,
            gpus: GpuSettings { installed: gpus.visible_at_once(), fail_if_too_few },
            lease_env: &launch.lease_env,
        };
        let endpoint = self.scratch.endpoint(&number.to_string(), settings)?;
        let source = self.source("worker", &endpoint, &launch.lease_env);
        let signals = self.call.map(Call::signals);
        let snapshot = self.snapshot.clone();
        let process = WorkerProcess { spec, endpoint, capture, source, signals, snapshot };
        Ok(Box::pin(worker::supervise(process, launch)))
    }

    fn on_update(&mut self, worker: WorkerId, update: &mut WorkerUpdate) {
        if let Some(call) = self.call {
            call.on_update(worker, update);
        }
        if let WorkerUpdate::Progress(progress) = update {
            self.detail_limit.apply_to_all(progress);
        }
        let WorkerUpdate::Control(control) = update else { return };
        match control {
            Control::Configured(config) if self.config.is_none() => {
                self.config = Some(config.clone());
            }
            Control::Controlling => self.controller = Some(worker),
            Control::Listed { conftests, .. } if self.conftests.is_none() => {
                self.conftests = Some(conftests.clone());
            }
            Control::TeardownFailed { attempt } => self.detail_limit.apply(attempt),
            Control::WarningsCounted(count) => self.warning_count = Some(*count),
            _ => {}
        }
    }

    fn on_exit(&mut self, worker: WorkerId, report: &mut ExitReport) {
        if let Some(call) = self.call {
            call.on_exit(worker, report);
        }
    }

    fn on_event(&mut self, event: &mut Event, file: Option<&Path>) {
        let (Event::Finished(test), Some(file)) = (event, file) else { return };
        if unrecorded::is_to_rerun(test) {
            self.failed.insert(test.id.clone());
        }
        // A script's test needs whatever the script has set up, so it gets the script's command.
        if let Some(config) = &self.config
            && test.failure().is_some()
            && self.call.is_none()
        {
            let pytest = self.options.pytest_line(&config.options);
            test.rerun = Some(rerun::one_test(self.options, pytest, file, &test.id));
        }
    }

    fn is_controller(&self, worker: WorkerId) -> bool {
        self.controller == Some(worker)
    }

    fn finish(&mut self, summary: &mut Summary) -> Option<Event> {
        let config = self.config.take()?;
        summary.durations = config.durations;
        summary.warning_count = self.warning_count;
        let failed = std::mem::take(&mut self.failed);
        let error = unrecorded::add(&config.cache?, &self.options.name, failed).err()?;
        Some(Event::Warning(format!("cannot update pytest's cache: {error}")))
    }
}
