//! The GPUs that a suite runs on, and how they are shared out.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;

use super::shared_gpus::Reservation;

/// The machine's GPUs. The default is a machine with no GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gpus {
    /// For each GPU, the entry that selects it in `variable`.
    pub ids: Vec<String>,
    /// The variable that lists the GPUs which a process may use.
    pub variable: String,
    /// What each worker gets. As many workers start as fit, but no more than were asked for. If not
    /// set, or with no GPU, every worker sees all of them.
    pub per_worker: Option<Share>,
    /// How many healthy GPUs a worker needs if it is to have all: with no `per_worker`, or in the
    /// last pass.
    pub fewest: usize,
    /// The entries of `ids` whose GPUs are known to be sick.
    pub withdrawn: Vec<String>,
    /// Whether a test that is marked as needing more GPUs than there are fails, or is skipped.
    pub fail_if_too_few: bool,
    /// Checks the GPUs after a fault, and samples their memory. If not set, neither is done.
    pub monitor: Option<Arc<dyn Monitor>>,
    /// Whether a GPU admits only one process at a time, so that no two workers may have it.
    pub exclusive: bool,
    /// How many of the GPUs one process can use, if not all. That is so for MIG instances.
    pub most_per_process: Option<usize>,
    /// The bytes that other jobs hold on each GPU, by its id. Leases prefer GPUs that have the fewest.
    pub held_by_others: BTreeMap<String, u64>,
    /// Set if other suites are leasing the same GPUs meanwhile. Only a pytest suite heeds it.
    #[doc(hidden)]
    pub reservation: Option<Reservation>,
}

impl Default for Gpus {
    fn default() -> Self {
        Self {
            ids: Vec::new(),
            variable: "CUDA_VISIBLE_DEVICES".into(),
            per_worker: None,
            fewest: 1,
            withdrawn: Vec::new(),
            fail_if_too_few: false,
            monitor: None,
            exclusive: false,
            most_per_process: None,
            held_by_others: BTreeMap::new(),
            reservation: None,
        }
    }
}

impl Gpus {
    /// How many workers fit at once, if GPUs are shared out.
    pub(crate) fn slots(&self) -> Option<usize> {
        let share = self.per_worker.filter(|_| !self.ids.is_empty())?;
        let fits = share.gpus() <= self.visible_at_once();
        Some(if fits { self.ids.len() * share.workers_per_gpu() / share.gpus() } else { 0 })
    }

    /// How many GPUs a process can use if it is given all.
    pub(crate) fn visible_at_once(&self) -> usize {
        self.ids.len().min(self.most_per_process.unwrap_or(usize::MAX))
    }

    /// The variables that select the GPUs with these ids.
    #[doc(hidden)]
    pub fn selecting(&self, ids: &[String]) -> Vec<(String, String)> {
        let mut names = vec![self.variable.clone()];
        // ROCm reads both, and vLLM cannot be imported if they differ.
        if self.variable == "HIP_VISIBLE_DEVICES" {
            names.push("CUDA_VISIBLE_DEVICES".into());
        }
        names.into_iter().map(|name| (name, ids.join(","))).collect()
    }
}

/// One worker's part of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Share {
    /// This many GPUs to itself.
    Whole(NonZeroUsize),
    /// One GPU, which this many workers use at once.
    OneAmong(NonZeroUsize),
}

impl Share {
    /// How many GPUs the worker sees.
    pub fn gpus(self) -> usize {
        if let Self::Whole(gpus) = self { gpus.get() } else { 1 }
    }

    /// How many workers use each of those GPUs.
    pub fn workers_per_gpu(self) -> usize {
        if let Self::OneAmong(workers) = self { workers.get() } else { 1 }
    }
}

/// Looks at the hardware, which the runner never does itself.
pub trait Monitor: Debug + Send + Sync {
    /// What is wrong with this GPU, if anything. The future must end even if the driver hangs.
    fn fault(&self, id: &str) -> Pin<Box<dyn Future<Output = Option<String>> + Send>>;

    /// The latest known bytes of GPU memory in use, by process id. A process may appear for each
    /// GPU.
    fn memory(&self) -> Vec<(u32, u64)>;

    /// The latest known processes on each GPU: a process id, and the GPU's id. A GPU that is not the
    /// suite's may have any other name.
    fn users(&self) -> Vec<(u32, String)> {
        Vec::new()
    }

    /// Describes an error of this GPU's hardware that has cost a process its work, though the GPU is
    /// not sick. Each error is returned only once.
    fn take_hardware_error(&self, _id: &str) -> Option<String> {
        None
    }
}
