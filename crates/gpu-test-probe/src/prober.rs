//! Decides which children to start, and puts their answers together.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use indexmap::IndexSet;

use crate::protocol::{self, Conclusion};
use crate::run_child::{ChildReport, run_child};
use crate::visibility::Visibility;
use crate::{Fault, FaultKind, Gpu, Health, Machine, Watch, system, torch};

const CUDA_VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
const DRIVER_DEADLINE: Duration = Duration::from_secs(30);
/// Longer, since `import torch` from a cold network disk is slow even on a healthy machine.
const TORCH_DEADLINE: Duration = Duration::from_mins(3);
const MAX_DEADLINE: Duration = Duration::from_hours(24 * 365);

/// Probes GPUs as a job with given variables would find them. Cheap to clone.
#[derive(Clone)]
pub struct Prober(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    child: Program,
    python: Option<Program>,
    environment: BTreeMap<OsString, OsString>,
    deadline: Option<Duration>,
    /// The visibility variable, if it is not `CUDA_VISIBLE_DEVICES`.
    variable: Option<String>,
}

#[derive(Clone)]
struct Program {
    path: OsString,
    args: Vec<OsString>,
}

impl Program {
    fn new(path: impl Into<OsString>, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self { path: path.into(), args: args.into_iter().map(Into::into).collect() }
    }
}

/// A way to reach GPUs.
#[derive(Clone, Copy)]
enum Route<'a> {
    Nvidia,
    Torch(&'a Program),
}

impl Prober {
    /// Creates a prober whose children run `program` with `args` and one more argument, which the
    /// program must pass to [`serve`](crate::serve). They get the variables in `environment` and no
    /// others.
    pub fn new(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item: Into<OsString>>,
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let environment = environment.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self(Arc::new(Settings {
            child: Program::new(program, args),
            python: None,
            environment: environment.collect(),
            deadline: None,
            variable: None,
        }))
    }

    /// Sets how long one step may take before it counts as a hang. The default is 30 seconds, or 3
    /// minutes through torch.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        Arc::make_mut(&mut self.0).deadline = Some(deadline.min(MAX_DEADLINE));
        self
    }

    /// Sets the variable that selects GPUs. Any but `CUDA_VISIBLE_DEVICES` means another vendor
    /// than NVIDIA.
    #[must_use]
    pub fn visibility_variable(mut self, name: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).variable =
            Some(name.into()).filter(|name| name != CUDA_VISIBLE_DEVICES);
        self
    }

    /// Sets the job's Python, whose torch is used to probe other vendors' GPUs. It is started only
    /// if another vendor is named, or there are signs of one.
    #[must_use]
    pub fn python(
        mut self,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item: Into<OsString>>,
    ) -> Self {
        Arc::make_mut(&mut self.0).python = Some(Program::new(program, args));
        self
    }

    /// Lists the visible GPUs and checks them all at once, each in a process of its own.
    pub async fn probe(&self) -> Machine {
        let mut machine = Machine::default();
        for route in self.routes() {
            let earlier_notes = machine.notes;
            machine = self.probe_by(route).await;
            machine.notes.splice(..0, earlier_notes);
            if !machine.gpus.is_empty() || machine.fault.is_some() {
                break;
            }
        }
        if let Some(variable) = &self.0.variable {
            machine.visibility_variable.clone_from(variable);
        }
        if machine.gpus.is_empty() && self.0.python.is_none() && self.suspects_other_vendor() {
            let note = "other vendors' GPUs are found by torch, but there is no Python";
            machine.notes.push(note.into());
        }
        machine.notes = IndexSet::<_>::from_iter(machine.notes).into_iter().collect();
        Machine { shared_memory: system::shared_memory(), ..machine }
    }

    /// The GPUs that the driver listed for `earlier` and lists no more, by their UUIDs if they have any. This
    /// starts nothing on a GPU, so it does not disturb whoever is using one.
    #[doc(hidden)]
    pub async fn lost_since(&self, earlier: &Machine) -> Vec<Option<String>> {
        let mut lost = earlier.listed.clone();
        for route in self.routes() {
            if lost.is_empty() {
                break;
            }
            let (listing, conclusion) = self.ask(route, None).await;
            if let Conclusion::Health(Health::Sick(fault)) = conclusion
                && fault.kind == FaultKind::NotChecked
            {
                return Vec::new();
            }
            for gpu in listing.gpus {
                // Only some versions of torch give UUIDs, and the set-up may have replaced it.
                let is_same = |uuid: &Option<String>| {
                    uuid.as_ref().zip(gpu.uuid.as_ref()).is_none_or(|(a, b)| a == b)
                };
                if let Some(place) = lost.iter().position(is_same) {
                    lost.remove(place);
                }
            }
        }
        lost
    }

    /// Checks one GPU again. A GPU whose memory is merely full is not sick.
    ///
    /// When CUDA drops a card, the later ones are renumbered. If [`Gpu::visible_as`] then selects
    /// another GPU, or none, this GPU is reported as lost: a worker given that entry would not get
    /// it.
    pub async fn check(&self, gpu: &Gpu) -> Health {
        for route in self.routes() {
            let (found, conclusion) = self.ask(route, Some(&gpu.visible_as)).await;
            let Conclusion::Health(health) = conclusion else { continue };
            let uuids = found.gpus.last().and_then(|now| now.uuid.as_ref()).zip(gpu.uuid.as_ref());
            return if uuids.is_some_and(|(now, then)| now != then) { lost_gpu() } else { health };
        }
        lost_gpu()
    }

    /// Starts sampling who holds memory on NVIDIA GPUs. It must be called within a Tokio runtime.
    pub fn watch(&self) -> Watch {
        let mut command = self.command(&self.0.child);
        command.arg(protocol::WATCH);
        Watch::start(command)
    }

    async fn probe_by(&self, route: Route<'_>) -> Machine {
        let visibility = self.visibility(route);
        let mut machine =
            Machine { visibility_variable: visibility.variable.clone(), ..Machine::default() };
        if visibility.hides_all() {
            machine.notes.extend(visibility.note(0));
            return machine;
        }
        let (listing, conclusion) = self.ask(route, None).await;
        let ChildReport { driver_version, cuda_version, notes, gpus: listed, lost } = listing;
        machine = Machine { driver_version, cuda_version, notes, ..machine };
        match conclusion {
            Conclusion::NoDriver => return machine,
            Conclusion::Health(Health::Sick(fault)) => {
                return Machine { fault: Some(fault), ..machine };
            }
            Conclusion::NoGpu | Conclusion::Health(_) => {}
        }

        machine.listed = listed.iter().map(|gpu| gpu.uuid.clone()).collect();
        let entries = visibility.candidates(listed.len());
        let checks = join_all(entries.iter().map(|entry| self.ask(route, Some(entry)))).await;
        for (visible_as, (mut found, conclusion)) in entries.into_iter().zip(checks) {
            let index = machine.gpus.len();
            let health = match conclusion {
                Conclusion::Health(health) => health,
                _ if index < listed.len() => lost_gpu(),
                _ => break,
            };
            let known = found.gpus.pop().or_else(|| listed.get(index).cloned());
            machine.gpus.push(Gpu { index, visible_as, health, ..known.unwrap_or_default() });
            machine.notes.append(&mut found.notes);
        }
        for fault in lost {
            let index = machine.gpus.len();
            let gpu = Gpu { index, visible_as: index.to_string(), ..Gpu::default() };
            machine.gpus.push(Gpu { health: Health::Sick(fault), ..gpu });
        }
        machine.notes.extend(visibility.note(machine.gpus.len()));
        let has_instances = machine.gpus.iter().any(|gpu| gpu.mig);
        machine.most_per_process =
            Some(listed.len()).filter(|&it| has_instances && it < machine.gpus.len());
        machine
    }

    /// Checks the GPU that `entry` selects, or else lists them all.
    async fn ask(&self, route: Route<'_>, entry: Option<&str>) -> (ChildReport, Conclusion) {
        let (mut command, deadline) = match route {
            Route::Nvidia => (self.command(&self.0.child), DRIVER_DEADLINE),
            Route::Torch(python) => {
                let mut command = self.command(python);
                command.args(["-c", torch::SCRIPT]);
                (command, TORCH_DEADLINE)
            }
        };
        match entry {
            Some(entry) => command.arg(protocol::CHECK).env(self.visibility(route).variable, entry),
            None => command.arg(protocol::LIST),
        };
        run_child(command, self.0.deadline.unwrap_or(deadline)).await
    }

    /// The routes to try, in order.
    fn routes(&self) -> Vec<Route<'_>> {
        let nvidia = if self.0.variable.is_none() { Some(Route::Nvidia) } else { None };
        let torch = self.0.python.as_ref().filter(|_| self.suspects_other_vendor());
        nvidia.into_iter().chain(torch.map(Route::Torch)).collect()
    }

    fn suspects_other_vendor(&self) -> bool {
        self.0.variable.is_some()
            || torch::hints_at_another_vendor(|name| self.value(name).is_some())
    }

    fn visibility(&self, route: Route<'_>) -> Visibility {
        let variable = match route {
            Route::Nvidia => CUDA_VISIBLE_DEVICES,
            Route::Torch(_) => {
                let own = || torch::visibility_variable(|name| self.value(name).is_some());
                self.0.variable.as_deref().or_else(own).unwrap_or(CUDA_VISIBLE_DEVICES)
            }
        };
        // HIP reads CUDA's variable if its own is not set.
        let of_cuda = || self.value(CUDA_VISIBLE_DEVICES).filter(|_| variable == torch::HIP);
        Visibility { variable: variable.into(), value: self.value(variable).or_else(of_cuda) }
    }

    fn value(&self, name: &str) -> Option<String> {
        self.0.environment.get(OsStr::new(name)).map(|value| value.to_string_lossy().into_owned())
    }

    fn command(&self, program: &Program) -> Command {
        let mut command = Command::new(&program.path);
        command.args(&program.args).env_clear().envs(&self.0.environment);
        command
    }
}

fn lost_gpu() -> Health {
    let reason = "it, or a card before it, has dropped out of the driver's list";
    Health::Sick(Fault::new(FaultKind::Lost, reason))
}
