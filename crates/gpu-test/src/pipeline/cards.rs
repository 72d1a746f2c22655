//! Hands a suite's GPUs to the runner, with the means to look at them again.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use gpu_test_probe::{FaultKind, Gpu, Prober, Watch};
use gpu_test_runner::{Monitor, Options};

use crate::require::Case;

/// The cards that fell sick during this run. Suites may know one card by different names.
#[derive(Default)]
pub(super) struct Withdrawn(Vec<String>);

impl Withdrawn {
    pub(super) fn equip(&self, options: &mut Options, case: &Case<'_>) {
        let (machine, gpus) = (case.usable(), &mut options.gpus);
        gpus.ids = machine.gpus.iter().map(|gpu| gpu.visible_as.clone()).collect();
        gpus.variable.clone_from(&machine.visibility_variable);
        gpus.fewest = case.gpus_required();
        let sick = machine.gpus.iter().filter(|gpu| self.includes(gpu));
        gpus.withdrawn = sick.map(|gpu| gpu.visible_as.clone()).collect();
        if !gpus.ids.is_empty() {
            let prober = case.gpus.prober.clone();
            let checked = if case.gpus.are_trusted { Vec::new() } else { machine.gpus };
            let probing = Probing { watch: prober.watch(), prober, gpus: checked };
            gpus.monitor = Some(Arc::new(probing));
        }
        // Those that fall short of the requirement are kept from the tests.
        if gpus.ids.len() < case.gpus.machine.gpus.len() {
            options.env.push((gpus.variable.clone(), gpus.ids.join(",")));
        }
    }

    pub(super) fn includes(&self, gpu: &Gpu) -> bool {
        // A card that has dropped out of CUDA no longer tells which it is.
        let is_nameless =
            gpu.uuid.is_none() && gpu.health.fault().is_some_and(|it| it.kind == FaultKind::Lost);
        self.0.contains(identity(gpu)) || (is_nameless && !self.0.is_empty())
    }

    pub(super) fn add(&mut self, ids: &[String], case: &Case<'_>) {
        let sick = case.gpus.machine.gpus.iter().filter(|gpu| ids.contains(&gpu.visible_as));
        self.0.extend(sick.map(|gpu| identity(gpu).clone()));
    }
}

fn identity(gpu: &Gpu) -> &String {
    gpu.uuid.as_ref().unwrap_or(&gpu.visible_as)
}

struct Probing {
    prober: Prober,
    watch: Watch,
    /// Those that are checked after a fault.
    gpus: Vec<Gpu>,
}

impl Monitor for Probing {
    fn fault(&self, id: &str) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> {
        let prober = self.prober.clone();
        let gpu = self.gpus.iter().find(|gpu| gpu.visible_as == id).cloned();
        Box::pin(async move { prober.check(&gpu?).await.fault().map(ToString::to_string) })
    }

    fn memory(&self) -> Vec<(u32, u64)> {
        self.watch.latest()
    }
}

/// A prober holds the whole environment, and that may be secret.
impl fmt::Debug for Probing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probing").finish_non_exhaustive()
    }
}
