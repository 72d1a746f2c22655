//! What a suite needs of the GPUs, and how a machine falls short of it.

use crate::{Capability, Gpu, Health, Machine};

/// So many GPUs, each of which meets the rest. The default needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hardware {
    /// How many. Left out, it is one if anything else is asked for.
    pub gpus: Option<usize>,
    /// Bytes free on each.
    pub free_memory: Option<u64>,
    /// The oldest architecture that will do.
    pub compute_capability: Option<Capability>,
}

/// One way in which a machine falls short.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// What would have to change.
    pub obstacle: Obstacle,
    /// A sentence that lacks its subject: `needs 2 GPUs, but 1 is usable`.
    pub summary: String,
    /// A sentence for each GPU that does not count.
    pub details: Vec<String>,
    /// What to do about a fault.
    pub hint: Option<&'static str>,
}

/// Why a requirement is not met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// It is the wrong machine, even if idle and in good health.
    Unmet,
    /// Other processes are in the way, so waiting may help.
    Busy,
    /// The driver, or a GPU that is needed, is sick.
    Sick,
}

impl Hardware {
    /// How many GPUs it takes.
    pub fn count(&self) -> usize {
        let implied = self.free_memory.is_some() || self.compute_capability.is_some();
        self.gpus.unwrap_or(implied.into())
    }

    /// Whether this GPU counts: it is healthy, new enough and has the memory free.
    pub fn admits(&self, gpu: &Gpu) -> bool {
        let has_room = gpu.free_memory.is_none_or(|free| Some(free) >= self.free_memory);
        gpu.health == Health::Healthy && has_room && self.suits(gpu)
    }

    /// Everything that is not met. A sick GPU is no shortfall while enough others are usable.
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
            let found = format!("{} visible", so_many(gpus.len(), "is", "are"));
            unmet.push(self.shortfall(Obstacle::Unmet, "", &found, machine.notes.clone()));
        }
        let suitable = gpus.iter().filter(|gpu| self.suits(gpu)).count();
        if suitable >= self.count() {
            return unmet;
        }
        let newer =
            self.compute_capability.map(|it| format!(" of compute capability {it} or more"));
        let larger = self.free_memory.map(|bytes| format!(" with {} GiB of memory", gib(bytes)));
        let (newer, larger) = (newer.unwrap_or_default(), larger.unwrap_or_default());
        let old: Vec<_> = gpus.iter().filter_map(|gpu| self.too_old(gpu)).collect();
        let small: Vec<_> = gpus.iter().filter_map(|gpu| self.too_small(gpu)).collect();
        for (what, details) in [(&newer, &old), (&larger, &small)] {
            let passing = gpus.len() - details.len();
            if !details.is_empty() && passing < self.count() {
                let found = format!("{} that", so_many(passing, "has", "have"));
                unmet.push(self.shortfall(Obstacle::Unmet, what, &found, details.clone()));
            }
        }
        if unmet.is_empty() {
            let found = format!("{} both", so_many(suitable, "has", "have"));
            let details = old.into_iter().chain(small);
            unmet.push(self.shortfall(Obstacle::Unmet, &(newer + &larger), &found, details));
        }
        unmet
    }

    fn unusable(&self, gpus: &[Gpu]) -> Option<Shortfall> {
        let (usable, others): (Vec<_>, Vec<_>) =
            gpus.iter().filter(|gpu| self.suits(gpu)).partition(|gpu| self.admits(gpu));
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
        let found = format!("{} usable", so_many(usable.len(), "is", "are"));
        let details = others.into_iter().map(condition);
        Some(Shortfall {
            hint,
            ..self.shortfall(obstacle, &what.unwrap_or_default(), &found, details)
        })
    }

    fn suits(&self, gpu: &Gpu) -> bool {
        self.too_old(gpu).is_none() && self.too_small(gpu).is_none()
    }

    fn too_old(&self, gpu: &Gpu) -> Option<String> {
        let has = gpu.compute_capability.filter(|&has| Some(has) < self.compute_capability)?;
        Some(format!("{gpu} has compute capability {has}"))
    }

    fn too_small(&self, gpu: &Gpu) -> Option<String> {
        let has = gpu.total_memory.filter(|&has| Some(has) < self.free_memory)?;
        Some(format!("{gpu} has {} GiB in all", gib(has)))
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

/// Why a GPU of the right kind cannot be used now.
fn condition(gpu: &Gpu) -> String {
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
        Health::Busy { reason } => format!("{gpu} has {amount} in use by {holders}: {reason}"),
        Health::Healthy => format!("{gpu} has {amount} in use by {holders}"),
    }
}

fn so_many(count: usize, singular: &str, plural: &str) -> String {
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
