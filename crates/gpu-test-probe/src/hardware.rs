//! The GPUs that a suite requires, and the ways in which a machine fails to meet that.

use crate::machine::{Capability, Gpu, Health, Machine};

/// A requirement for a number of GPUs, each with enough free memory and a new enough architecture.
/// The default requires nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hardware {
    /// The number of GPUs. `None` means one if another field is set, and otherwise none.
    pub gpus: Option<usize>,
    /// The bytes of memory that must be free on each GPU.
    pub free_memory: Option<u64>,
    /// The minimum compute capability.
    pub compute_capability: Option<Capability>,
}

/// One way in which a machine falls short.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// The kind of shortfall, which says whether waiting can help.
    pub obstacle: Obstacle,
    /// A sentence without its subject, such as `needs 2 GPUs, but 1 is usable`.
    pub summary: String,
    /// A sentence for each GPU that does not meet the requirement.
    pub details: Vec<String>,
    /// What to do about a fault.
    pub hint: Option<&'static str>,
}

/// Why a requirement is not met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// The machine would not meet the requirement even if it were idle and healthy.
    Unmet,
    /// Other processes are in the way, so waiting may help.
    Busy,
    /// The driver, or a GPU that is needed, is sick.
    Sick,
}

impl Hardware {
    /// The number of GPUs that are required.
    pub fn count(&self) -> usize {
        let implied = self.free_memory.is_some() || self.compute_capability.is_some();
        self.gpus.unwrap_or(implied.into())
    }

    /// Whether this GPU meets the requirement: it is healthy, new enough and has enough free
    /// memory. A value that the GPU does not report is not enough.
    pub fn admits(&self, gpu: &Gpu) -> bool {
        let has_room = gpu.free_memory >= self.free_memory;
        gpu.health == Health::Healthy && has_room && self.is_right_kind(gpu)
    }

    /// Lists what `machine` lacks. A sick GPU is not a shortfall if enough others are usable.
    pub fn shortfalls(&self, machine: &Machine) -> Vec<Shortfall> {
        if self.count() == 0 {
            return Vec::new();
        }
        if let Some(fault) = &machine.fault {
            let driver =
                self.shortfall(Obstacle::Sick, "", "the driver is sick", [fault.to_string()]);
            return vec![Shortfall { hint: Some(fault.hint()), ..driver }];
        }
        let unmet = self.wrong_machine(machine);
        if unmet.is_empty() { self.unusable(&machine.gpus).into_iter().collect() } else { unmet }
    }

    fn wrong_machine(&self, machine: &Machine) -> Vec<Shortfall> {
        let gpus = &machine.gpus;
        let mut unmet = Vec::new();
        if gpus.len() < self.count() {
            let found = format!("{} visible", count_phrase(gpus.len(), "is", "are"));
            unmet.push(self.shortfall(Obstacle::Unmet, "", &found, machine.notes.clone()));
        }
        let suitable = gpus.iter().filter(|gpu| self.is_right_kind(gpu)).count();
        if suitable >= self.count() {
            return unmet;
        }
        let newer =
            self.compute_capability.map(|min| format!(" of compute capability {min} or more"));
        let larger = self.free_memory.map(|bytes| format!(" with {} GiB of memory", gib(bytes)));
        let newer = newer.unwrap_or_default();
        let larger = larger.unwrap_or_default();
        let old: Vec<_> = gpus.iter().filter_map(|gpu| self.too_old(gpu)).collect();
        let small: Vec<_> = gpus.iter().filter_map(|gpu| self.too_small(gpu)).collect();
        for (what, details) in [(&newer, &old), (&larger, &small)] {
            let passing = gpus.len() - details.len();
            if !details.is_empty() && passing < self.count() {
                let found = format!("{} that", count_phrase(passing, "has", "have"));
                unmet.push(self.shortfall(Obstacle::Unmet, what, &found, details.clone()));
            }
        }
        if unmet.is_empty() {
            let found = format!("{} both", count_phrase(suitable, "has", "have"));
            let details = old.into_iter().chain(small);
            unmet.push(self.shortfall(Obstacle::Unmet, &(newer + &larger), &found, details));
        }
        unmet
    }

    fn unusable(&self, gpus: &[Gpu]) -> Option<Shortfall> {
        let (usable, others): (Vec<_>, Vec<_>) =
            gpus.iter().filter(|gpu| self.is_right_kind(gpu)).partition(|gpu| self.admits(gpu));
        if usable.len() >= self.count() {
            return None;
        }
        let faults: Vec<_> = others.iter().filter_map(|gpu| gpu.health.fault()).collect();
        let (obstacle, hint) = if usable.len() + others.len() - faults.len() >= self.count() {
            (Obstacle::Busy, None)
        } else {
            (Obstacle::Sick, faults.first().map(|fault| fault.hint()))
        };
        let what = self.free_memory.map(|bytes| format!(" with {} GiB free", gib(bytes)));
        let found = format!("{} usable", count_phrase(usable.len(), "is", "are"));
        let details = others.into_iter().map(why_unusable);
        let shortfall = self.shortfall(obstacle, &what.unwrap_or_default(), &found, details);
        Some(Shortfall { hint, ..shortfall })
    }

    fn is_right_kind(&self, gpu: &Gpu) -> bool {
        self.too_old(gpu).is_none() && self.too_small(gpu).is_none()
    }

    fn too_old(&self, gpu: &Gpu) -> Option<String> {
        if self.compute_capability.is_some() && gpu.compute_capability.is_none() {
            return unreported(gpu, "compute capability");
        }
        let has = gpu.compute_capability.filter(|&has| Some(has) < self.compute_capability)?;
        Some(format!("{gpu} has compute capability {has}"))
    }

    fn too_small(&self, gpu: &Gpu) -> Option<String> {
        match gpu.total_memory.filter(|&has| Some(has) < self.free_memory) {
            Some(has) => Some(format!("{gpu} has {} GiB in all", gib(has))),
            None if self.free_memory.is_some() && gpu.free_memory.is_none() => {
                unreported(gpu, "free memory")
            }
            None => None,
        }
    }

    fn shortfall(
        &self,
        obstacle: Obstacle,
        what: &str,
        found: &str,
        details: impl IntoIterator<Item = String>,
    ) -> Shortfall {
        let plural = if self.count() == 1 { "" } else { "s" };
        let summary = format!("needs {} GPU{plural}{what}, but {found}", self.count());
        Shortfall { obstacle, summary, details: details.into_iter().collect(), hint: None }
    }
}

/// Returns `None` for a GPU that is busy or sick, which is the likely reason for the missing value.
fn unreported(gpu: &Gpu, what: &str) -> Option<String> {
    if gpu.health == Health::Healthy {
        Some(format!("{gpu} does not report its {what}"))
    } else {
        None
    }
}

/// Why a GPU of the right kind cannot be used now.
fn why_unusable(gpu: &Gpu) -> String {
    let pids: Vec<_> = gpu.processes.iter().map(|process| process.pid.to_string()).collect();
    let holders = match &pids[..] {
        [] => "processes that cannot be seen from here".to_owned(),
        [pid] => format!("pid {pid}"),
        pids => format!("pids {}", pids.join(", ")),
    };
    let amount = gpu.total_memory.zip(gpu.free_memory).map_or("memory".into(), |(total, free)| {
        format!("{} of {} GiB", gib(total.saturating_sub(free)), gib(total))
    });
    match &gpu.health {
        Health::Sick(fault) => format!("{gpu} is sick: {fault}"),
        Health::Busy { reason } if pids.is_empty() => format!("{gpu} is busy: {reason}"),
        Health::Busy { reason } => format!("{gpu} has {amount} in use by {holders}: {reason}"),
        Health::Healthy => format!("{gpu} has {amount} in use by {holders}"),
    }
}

fn count_phrase(count: usize, singular: &str, plural: &str) -> String {
    match count {
        0 => format!("none {singular}"),
        1 => format!("1 {singular}"),
        _ => format!("{count} {plural}"),
    }
}

fn gib(bytes: u64) -> String {
    let tenths = (u128::from(bytes) * 10 + (1 << 29)) >> 30;
    format!("{}.{}", tenths / 10, tenths % 10)
}
