//! The GPUs that a suite runs on, and how they are shared out.

use std::fmt::Debug;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;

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
    /// How many healthy GPUs a worker needs if `per_worker` is not set.
    pub fewest: usize,
    /// The entries of `ids` whose GPUs are known to be sick.
    pub withdrawn: Vec<String>,
    /// Whether a test that is marked as needing more GPUs than there are fails, or is skipped.
    pub fail_if_too_few: bool,
    /// Checks the GPUs after a fault, and samples their memory. If not set, neither is done.
    pub monitor: Option<Arc<dyn Monitor>>,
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
        }
    }
}

impl Gpus {
    /// How many workers fit at once, if GPUs are shared out.
    pub(crate) fn slots(&self) -> Option<usize> {
        let share = self.per_worker.filter(|_| !self.ids.is_empty())?;
        Some(self.ids.len() * share.workers_per_gpu() / share.gpus())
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
    pub(crate) fn gpus(self) -> usize {
        if let Self::Whole(gpus) = self { gpus.get() } else { 1 }
    }

    pub(crate) fn workers_per_gpu(self) -> usize {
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
}
