//! Gives the runner a suite's GPUs, and the means to check them again after a fault.

use std::cell::RefCell;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use gpu_test_probe::{FaultKind, Gpu, Hardware, Prober, Watch};
use gpu_test_runner::{Monitor, Options};

use crate::environment::Gpus;

/// The GPUs that fell sick during this run, and that later suites must not use. They are kept by
/// UUID where there is one, since suites may know one card by different numbers.
#[derive(Default)]
pub(crate) struct SickGpus(RefCell<Vec<String>>);

impl SickGpus {
    /// `ids` are the GPUs that the runner withdrew, as `gpus` numbers them.
    pub(crate) fn add(&self, ids: &[String], gpus: &Gpus) {
        let sick = gpus.machine.gpus.iter().filter(|gpu| ids.contains(&gpu.visible_as));
        self.0.borrow_mut().extend(sick.map(|gpu| identity(gpu).clone()));
    }

    pub(crate) fn contains(&self, gpu: &Gpu) -> bool {
        let sick = self.0.borrow();
        // A card that has dropped out of CUDA no longer reports its UUID.
        let is_lost = gpu.uuid.is_none()
            && gpu.health.fault().is_some_and(|fault| fault.kind == FaultKind::Lost);
        sick.contains(identity(gpu)) || (is_lost && !sick.is_empty())
    }

    /// Sets in `options` those of `gpus` that meet the requirement, and which of them are sick.
    pub(crate) fn give_gpus(&self, gpus: &Gpus, required: &Hardware, options: &mut Options) {
        // Sick GPUs stay in the list, so that a test which needs them is not skipped as it would be
        // on a smaller machine.
        let mut usable = gpus.machine.gpus.clone();
        usable.retain(|gpu| {
            required.count() == 0 || required.admits(gpu) || gpu.health.fault().is_some()
        });

        let given = &mut options.gpus;
        given.ids = usable.iter().map(|gpu| gpu.visible_as.clone()).collect();
        given.variable.clone_from(&gpus.machine.visibility_variable);
        given.fewest = required.count();
        let sick = usable.iter().filter(|gpu| self.contains(gpu));
        given.withdrawn = sick.map(|gpu| gpu.visible_as.clone()).collect();
        // The GPUs that fall short of the requirement are hidden from the tests.
        if usable.len() < gpus.machine.gpus.len() {
            options.env.push((given.variable.clone(), given.ids.join(",")));
        }
        if !usable.is_empty() {
            let checked = if gpus.are_trusted { Vec::new() } else { usable };
            let monitor =
                ProbeMonitor { watch: gpus.prober.watch(), prober: gpus.prober.clone(), checked };
            given.monitor = Some(Arc::new(monitor));
        }
    }
}

fn identity(gpu: &Gpu) -> &String {
    gpu.uuid.as_ref().unwrap_or(&gpu.visible_as)
}

struct ProbeMonitor {
    prober: Prober,
    watch: Watch,
    /// The GPUs that are checked after a fault. `health-check: false` leaves this empty.
    checked: Vec<Gpu>,
}

impl Monitor for ProbeMonitor {
    fn fault(&self, id: &str) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> {
        let prober = self.prober.clone();
        let gpu = self.checked.iter().find(|gpu| gpu.visible_as == id).cloned();
        Box::pin(async move {
            let health = prober.check(&gpu?).await;
            health
                .fault()
                .filter(|fault| fault.kind != FaultKind::NotChecked)
                .map(ToString::to_string)
        })
    }

    fn memory(&self) -> Vec<(u32, u64)> {
        self.watch.latest()
    }
}

/// Shows no field, since a prober holds the whole environment with its secrets.
impl fmt::Debug for ProbeMonitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProbeMonitor").finish_non_exhaustive()
    }
}
