//! Leases GPUs to workers, and withdraws sick ones. A GPU is named by its index in [`Gpus::ids`].
//!
//! A GPU is leased in *parts*. It has one part, or one for each worker that may share it.

use gpu_test_report::Test;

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
    machine: Gpus,
    share: Option<Share>,
    fewest: usize,
    /// For each GPU, how many of its parts are leased. `None` stands for a withdrawn GPU.
    leased: Vec<Option<usize>>,
    /// Whether a test could not run because too few healthy GPUs were left.
    pub(crate) ran_out: bool,
}

impl GpuPool {
    pub(crate) fn new(gpus: &Gpus) -> Self {
        let parts = |id| if gpus.withdrawn.contains(id) { None } else { Some(0) };
        let leased = gpus.ids.iter().map(parts).collect();
        // At least 1, so that a machine whose GPUs are all sick does not count as a CPU machine.
        let fewest = gpus.fewest.max(1).min(gpus.ids.len());
        let share = gpus.slots().and(gpus.per_worker);
        Self { machine: gpus.clone(), share, fewest, leased, ran_out: false }
    }

    pub(crate) fn id(&self, gpu: usize) -> &String {
        &self.machine.ids[gpu]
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

    /// The ids of the withdrawn GPUs.
    pub(crate) fn withdrawn(&self) -> Vec<String> {
        let sick = (0..self.leased.len()).filter(|&gpu| self.is_withdrawn(gpu));
        sick.map(|gpu| self.id(gpu).clone()).collect()
    }

    pub(crate) fn has_sick_gpu(&self, lease: &Lease) -> bool {
        lease.gpus.iter().any(|&gpu| self.is_withdrawn(gpu))
    }

    /// Returns `false` if the GPU was withdrawn already.
    pub(crate) fn withdraw(&mut self, gpu: usize) -> bool {
        if let Some(reservation) = &self.machine.reservation {
            reservation.withdraw(self.id(gpu));
        }
        self.leased[gpu].take().is_some()
    }

    /// Withdraws the GPUs that have one of these ids. Returns whether any was healthy until now.
    pub(crate) fn withdraw_ids(&mut self, ids: &[String]) -> bool {
        let mut gpus = self.all_healthy();
        gpus.retain(|&gpu| ids.contains(self.id(gpu)));
        for &gpu in &gpus {
            self.withdraw(gpu);
        }
        !gpus.is_empty()
    }

    /// Whether a test that is marked as needing `gpus` cannot run under an ordinary lease.
    pub(crate) fn needs_own_lease(&self, gpus: usize) -> bool {
        let marked = Resources { gpus: Some(gpus), alone: false };
        self.share.is_some() && self.size(marked) != self.size(Resources::default())
    }

    /// Whether a lease for `resources` shows fewer GPUs than a worker would see with no leases.
    pub(crate) fn narrows(&self, resources: Resources) -> bool {
        self.share.is_some() && self.size(resources).0 < self.size(Resources::ALL_GPUS).0
    }

    /// If other workers may use the GPUs of a lease for `resources`, what to ask for so that none does.
    pub(crate) fn unshared(&self, resources: Resources) -> Option<Resources> {
        match (self.share, self.size(resources)) {
            (_, (0, _)) => None,
            _ if resources.alone => None,
            (None, (_, 0)) => Some(Resources { alone: true, ..resources }),
            (Some(_), (count, parts)) if parts < self.parts_per_gpu() => {
                Some(Resources { gpus: Some(count), ..resources })
            }
            _ => None,
        }
    }

    /// Whether a skip is that of `_gpus.py`, which counts all of the suite's GPUs, the sick ones too.
    pub(crate) fn is_too_small_for(&self, skip: &Test) -> bool {
        let ending = format!(", and this machine has {}", self.machine.visible_at_once());
        skip.message.as_ref().is_some_and(|reason| reason.ends_with(&ending))
    }

    /// How many workers divide the memory of this lease's GPU among them.
    pub(crate) fn sharers(&self, lease: &Lease) -> usize {
        self.parts_per_gpu().checked_div(lease.parts).unwrap_or(1)
    }

    /// How many parts a lease for `resources` takes, or `None` if too few GPUs are healthy.
    pub(crate) fn cost(&self, resources: Resources) -> Option<usize> {
        let (count, parts) = self.size(resources);
        if count <= self.healthy() { Some(count * parts) } else { None }
    }

    /// Takes the least used GPUs, and among equals the first, which are likely to be neighbours.
    pub(crate) fn lease(&mut self, resources: Resources) -> Option<Lease> {
        let (count, parts) = self.size(resources);
        let available = self.machine.reservation.as_ref().map(crate::Reservation::available);
        let mut gpus = self.all_healthy();
        gpus.retain(|&gpu| self.leased[gpu].is_some_and(|it| it + parts <= self.parts_per_gpu()));
        gpus.retain(|&gpu| available.as_ref().is_none_or(|ids| ids.contains(self.id(gpu))));
        gpus.sort_by_key(|&gpu| {
            let used = self.leased[gpu];
            let held_by_others = self.machine.held_by_others.get(self.id(gpu));
            // Beside other suites, one card is filled before the next is taken.
            let opens_a_card = available.is_some() && used == Some(0);
            (opens_a_card, held_by_others, used)
        });
        let mut gpus = gpus.get(..count)?.to_vec();
        gpus.sort_unstable();
        for &gpu in &gpus {
            self.leased[gpu] = self.leased[gpu].map(|used| used + parts);
        }
        self.publish_use();
        Some(Lease { gpus, parts })
    }

    /// Shows all healthy GPUs and takes none, for a process that runs no test. Those that other suites
    /// have come last, since an import may look at the first one's free memory.
    pub(crate) fn view_of_all(&self) -> Lease {
        let mut gpus = self.all_healthy();
        if let Some(available) =
            self.machine.reservation.as_ref().map(crate::Reservation::available)
        {
            gpus.sort_by_key(|&gpu| !available.contains(self.id(gpu)));
        }
        Lease { gpus, parts: 0 }
    }

    pub(crate) fn release(&mut self, lease: &Lease) {
        for &gpu in &lease.gpus {
            self.leased[gpu] = self.leased[gpu].map(|used| used - lease.parts);
        }
        self.publish_use();
    }

    pub(crate) fn parts_per_gpu(&self) -> usize {
        self.share.map_or(1, Share::workers_per_gpu)
    }

    fn publish_use(&self) {
        if let Some(reservation) = &self.machine.reservation {
            let in_use = (0..self.leased.len()).filter(|&gpu| self.leased[gpu] > Some(0));
            reservation.set_in_use(&in_use.map(|gpu| self.id(gpu).clone()).collect::<Vec<_>>());
        }
    }

    /// How many GPUs a lease for `resources` has, and how many parts of each.
    fn size(&self, resources: Resources) -> (usize, usize) {
        let all = self.healthy().max(self.fewest);
        match (self.share, resources.gpus) {
            (None, _) => (all, self.machine.exclusive.into()),
            (Some(share), None) => (share.gpus(), 1),
            (Some(share), _) if resources.wants_all_gpus() => {
                (all.max(share.gpus()).min(self.machine.visible_at_once()), self.parts_per_gpu())
            }
            (Some(_), Some(count)) => (count, self.parts_per_gpu()),
        }
    }
}
