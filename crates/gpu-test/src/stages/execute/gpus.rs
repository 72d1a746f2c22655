//! Gives the runner a suite's GPUs, and the means to check them again after a fault.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use gpu_test_probe::{FaultKind, Gpu, Hardware, Prober, Watch};
use gpu_test_runner::{Monitor, Options, Reservation, SharedGpus};

use crate::base::error::{Failure, Fault, Result};
use crate::environment::{Gpus, card_name};
use crate::settings::ResolvedEnv;

const GIB: u64 = 1 << 30;

/// The GPUs of the whole run: which suite has which, and which have fallen sick.
#[derive(Default)]
pub(crate) struct RunGpus(SharedGpus);

impl RunGpus {
    /// `ids` are the GPUs that the runner withdrew, as `gpus` numbers them.
    pub(crate) fn withdraw(&self, ids: &[String], gpus: &Gpus) {
        for gpu in gpus.machine.gpus.iter().filter(|gpu| ids.contains(&gpu.visible_as)) {
            self.0.withdraw(&card_name(gpu));
        }
    }

    pub(crate) fn is_withdrawn(&self, gpu: &Gpu) -> bool {
        let sick = self.0.withdrawn();
        // A card that has dropped out of CUDA no longer reports its UUID.
        let is_lost = gpu.uuid.is_none()
            && gpu.health.fault().is_some_and(|fault| fault.kind == FaultKind::Lost);
        sick.contains(&card_name(gpu)) || (is_lost && !sick.is_empty())
    }

    /// Fails if a GPU has dropped out since the probe that found `gpus`, unless one has been withdrawn. Tests
    /// would skip themselves for want of it, and CUDA may put another card in its place.
    pub(crate) async fn check_none_is_lost(&self, gpus: &Gpus) -> Result<()> {
        if gpus.are_trusted {
            return Ok(());
        }
        let lost = Box::pin(gpus.prober.lost_since(&gpus.machine)).await;
        let sick = self.0.withdrawn();
        let is_known =
            |uuid: &Option<String>| uuid.as_ref().map_or(!sick.is_empty(), |it| sick.contains(it));
        // The driver's list ends at a missing UUID, so one withdrawn card may explain all others.
        let is_explained = lost.iter().any(is_known);
        let Some(uuid) = lost.into_iter().next().filter(|_| !is_explained) else { return Ok(()) };
        let name = uuid.unwrap_or_else(|| "a GPU".into());
        Err(Failure::new(Fault::Infrastructure, format!("{name} has dropped out during the run"))
            .with_hint("run the job on another machine, and look for `Xid` in this one's `dmesg`"))
    }

    /// Asks for `wanted` of `gpus` for the suite at `index`, and prefers idle ones.
    pub(crate) fn reserve(&self, index: usize, gpus: &[Gpu], wanted: usize) -> Reservation {
        let mut gpus: Vec<_> = gpus.iter().filter(|gpu| !self.is_withdrawn(gpu)).collect();
        gpus.sort_by_key(|gpu| held_by_others(gpu));
        let names = gpus.into_iter().map(|gpu| (gpu.visible_as.clone(), card_name(gpu)));
        self.0.reserve(index, names.collect(), wanted)
    }

    /// Sets in `options` those of `gpus` that meet the requirement, and which of them are sick.
    pub(crate) fn give(&self, gpus: &Gpus, required: &Hardware, options: &mut Options) {
        let mut usable = gpus.meeting(required);
        let given = &mut options.gpus;
        usable.retain(|gpu| !gpu.prohibited || given.per_worker.is_none());
        given.ids = usable.iter().map(|gpu| gpu.visible_as.clone()).collect();
        given.variable.clone_from(&gpus.machine.visibility_variable);
        given.fewest = required.count();
        given.exclusive = usable.iter().any(|gpu| gpu.exclusive);
        given.most_per_process = gpus.machine.most_per_process;
        let held = usable.iter().map(|gpu| (gpu.visible_as.clone(), held_by_others(gpu)));
        given.held_by_others = held.collect();
        let sick = usable.iter().filter(|gpu| self.is_withdrawn(gpu));
        given.withdrawn = sick.map(|gpu| gpu.visible_as.clone()).collect();
        // The GPUs that fall short of the requirement are hidden from the tests.
        if usable.len() < gpus.machine.gpus.len() {
            options.env.extend(given.selecting(&given.ids));
        }
        if !usable.is_empty() {
            let Gpus { prober, are_trusted, .. } = gpus;
            let watch = prober.watch();
            let monitor = ProbeMonitor {
                prober: prober.clone(),
                watch,
                gpus: usable,
                is_trusting: *are_trusted,
            };
            given.monitor = Some(Arc::new(monitor));
        }
    }
}

/// A warning if the tests do not get all GPUs, since some may then skip themselves.
pub(crate) fn warn_of_hidden_cards(gpus: &Gpus, required: &Hardware) -> Option<String> {
    let given = gpus.meeting(required);
    let hidden = gpus.machine.gpus.iter().filter(|gpu| !given.contains(gpu));
    let names: Vec<_> = hidden.map(Gpu::to_string).collect();
    (!names.is_empty()).then(|| {
        format!("the tests do not see what falls short of `require`: {}", names.join(", "))
    })
}

/// A warning if numbers select GPUs of several kinds. torch and vLLM pass such a number to NVML, whose
/// order is that of the bus, while CUDA's is by speed.
pub(crate) fn warn_of_mixed_cards(gpus: &Gpus, env: &ResolvedEnv) -> Option<String> {
    let gpus = &gpus.machine.gpus;
    let is_mixed = gpus.iter().any(|gpu| gpu.name != gpus[0].name);
    let has_numbers = gpus.iter().any(|gpu| gpu.visible_as.parse::<usize>().is_ok());
    let is_by_bus = env.variables.get("CUDA_DEVICE_ORDER").as_deref() == Some("PCI_BUS_ID");
    (is_mixed && has_numbers && !is_by_bus).then(|| {
        "the GPUs are of several kinds, so a lease's number may mean another card to NVML than to \
         CUDA; set CUDA_DEVICE_ORDER=PCI_BUS_ID"
            .into()
    })
}

/// In whole GiB, since idle cards differ by a little. A process that holds less counts for a byte.
fn held_by_others(gpu: &Gpu) -> u64 {
    let used =
        gpu.total_memory.zip(gpu.free_memory).map(|(total, free)| total.saturating_sub(free));
    used.unwrap_or(0) / GIB * GIB + u64::from(!gpu.processes.is_empty())
}

struct ProbeMonitor {
    prober: Prober,
    watch: Watch,
    gpus: Vec<Gpu>,
    /// Whether `health-check: false` says to blame no GPU.
    is_trusting: bool,
}

impl ProbeMonitor {
    fn checked(&self, id: &str) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.visible_as == id && !self.is_trusting)
    }
}

impl Monitor for ProbeMonitor {
    fn fault(&self, id: &str) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> {
        let prober = self.prober.clone();
        let watch = self.watch.clone();
        let gpu = self.checked(id).cloned();
        Box::pin(async move {
            let gpu = gpu?;
            let health = prober.check(&gpu).await;
            let found = health.fault().filter(|fault| fault.kind != FaultKind::NotChecked).cloned();
            found.or_else(|| watch.fault(gpu.uuid.as_ref()?)).map(|fault| fault.reason)
        })
    }

    fn memory(&self) -> Vec<(u32, u64)> {
        self.watch.latest()
    }

    fn users(&self) -> Vec<(u32, String)> {
        let id = |uuid: String| {
            let own = self.gpus.iter().find(|gpu| gpu.uuid.as_ref() == Some(&uuid));
            own.map_or(uuid, |gpu| gpu.visible_as.clone())
        };
        self.watch.users().into_iter().map(|(pid, uuid)| (pid, id(uuid))).collect()
    }

    fn take_hardware_error(&self, id: &str) -> Option<String> {
        self.watch.take_hardware_error(self.checked(id)?.uuid.as_ref()?)
    }
}

/// Shows no field, since a prober holds the whole environment with its secrets.
impl fmt::Debug for ProbeMonitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProbeMonitor").finish_non_exhaustive()
    }
}
