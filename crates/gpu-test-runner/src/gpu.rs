//! Leases GPUs to workers, and withdraws sick ones. A GPU is named by its index in [`Gpus::ids`].
//!
//! A GPU is leased in *parts*. It has one part, or one for each worker that may share it.

use crate::protocol::Resources;
use crate::{Gpus, Share};

/// The GPUs that one worker sees.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lease {
    pub(crate) gpus: Vec<usize>,
    /// How many parts of each GPU the worker holds. Zero if GPUs are not shared out.
    parts: usize,
}

pub(crate) struct GpuPool {
    share: Option<Share>,
    fewest: usize,
    /// For each GPU, how many of its parts are leased. `None` stands for a withdrawn GPU.
    leased: Vec<Option<usize>>,
}

impl GpuPool {
    pub(crate) fn new(gpus: &Gpus) -> Self {
        let parts = |id| if gpus.withdrawn.contains(id) { None } else { Some(0) };
        let leased = gpus.ids.iter().map(parts).collect();
        // At least 1, so that a machine whose GPUs are all sick does not count as a CPU machine.
        let fewest = gpus.fewest.max(1).min(gpus.ids.len());
        Self { share: gpus.slots().and(gpus.per_worker), fewest, leased }
    }

    pub(crate) fn healthy(&self) -> usize {
        self.leased.iter().flatten().count()
    }

    pub(crate) fn all_healthy(&self) -> Vec<usize> {
        (0..self.leased.len()).filter(|&gpu| !self.is_withdrawn(gpu)).collect()
    }

    pub(crate) fn is_withdrawn(&self, gpu: usize) -> bool {
        self.leased[gpu].is_none()
    }

    pub(crate) fn has_sick_gpu(&self, lease: &Lease) -> bool {
        lease.gpus.iter().any(|&gpu| self.is_withdrawn(gpu))
    }

    /// Returns `false` if the GPU was withdrawn already.
    pub(crate) fn withdraw(&mut self, gpu: usize) -> bool {
        self.leased[gpu].take().is_some()
    }

    /// Whether a test that is marked as needing `gpus` cannot run under an ordinary lease.
    pub(crate) fn needs_own_lease(&self, gpus: usize) -> bool {
        let marked = Resources { gpus: Some(gpus), alone: false };
        self.share.is_some() && self.size(marked) != self.size(Resources::default())
    }

    /// How many parts a lease for `resources` takes, or `None` if too few GPUs are healthy.
    pub(crate) fn cost(&self, resources: Resources) -> Option<usize> {
        let (count, parts) = self.size(resources);
        if count <= self.healthy() { Some(count * parts) } else { None }
    }

    /// Takes the least used GPUs, and among equals the first, which are likely to be neighbours.
    pub(crate) fn lease(&mut self, resources: Resources) -> Option<Lease> {
        let (count, parts) = self.size(resources);
        let used = self.leased.iter().enumerate().filter_map(|(gpu, used)| Some(((*used)?, gpu)));
        let mut free: Vec<_> =
            used.filter(|(used, _)| used + parts <= self.parts_per_gpu()).collect();
        free.sort_unstable();
        let gpus: Vec<_> = free.get(..count)?.iter().map(|&(_, gpu)| gpu).collect();
        for &gpu in &gpus {
            self.leased[gpu] = self.leased[gpu].map(|used| used + parts);
        }
        Some(Lease { gpus, parts })
    }

    pub(crate) fn release(&mut self, lease: &Lease) {
        for &gpu in &lease.gpus {
            self.leased[gpu] = self.leased[gpu].map(|used| used - lease.parts);
        }
    }

    pub(crate) fn parts_per_gpu(&self) -> usize {
        self.share.map_or(1, Share::workers_per_gpu)
    }

    /// How many GPUs a lease for `resources` has, and how many parts of each.
    fn size(&self, resources: Resources) -> (usize, usize) {
        match (self.share, resources.gpus) {
            (None, _) => (self.healthy().max(self.fewest), 0),
            (Some(share), None) => (share.gpus(), 1),
            (Some(_), Some(count)) => (count, self.parts_per_gpu()),
        }
    }
}
