//! Draws a suite, its options and its machine from a seed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::World;
use crate::protocol::{Location, PytestConfig, Resources};
use crate::{Isolation, Monitor, Options, Shard, Share};

pub(super) struct Case {
    pub(super) id: String,
    pub(super) file: usize,
    pub(super) group: Option<String>,
    pub(super) resources: Resources,
    pub(super) need: Option<Need>,
}

/// What keeps a test from running with an ordinary lease.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// It is collected only with all GPUs in view.
    AllGpusToExist,
    /// It skips itself unless it sees all GPUs.
    AllGpusToRun,
    /// It runs out of memory on a GPU that is shared.
    OwnGpu,
}

/// A monitor that is never called, since the simulation answers the checks itself.
#[derive(Debug)]
struct UnusedMonitor;

impl Monitor for UnusedMonitor {
    fn fault(&self, _: &str) -> Pin<Box<dyn Future<Output = Option<String>> + Send>> {
        unreachable!()
    }

    fn memory(&self) -> Vec<(u32, u64)> {
        unreachable!()
    }
}

pub(super) fn location(file: usize) -> Location {
    Location { path: format!("/p/f{file}.py").into(), id: format!("f{file}.py") }
}

impl World {
    pub(super) fn new(seed: u64, faults: u8) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut options = Options::new("python", "/p");
        options.timeout = Some(Duration::from_secs(100));
        options.retries = rng.u32(0..3);
        options.isolation =
            [Isolation::None, Isolation::None, Isolation::File, Isolation::Test][rng.usize(..4)];
        if rng.bool() {
            options.max_restarts = Some(rng.u32(0..6));
        }
        if faults > 0 && rng.u8(..6) == 0 {
            options.deadline = Some(Duration::from_secs(rng.u64(1..200)));
        }
        let installed = [0, 0, 1, 3, 8, 8][rng.usize(..6)];
        let shares = [Share::Whole, Share::OneAmong]
            .map(|share| share(NonZeroUsize::MIN.saturating_add(rng.usize(..3))));
        options.gpus.ids = (0..installed).map(|gpu| gpu.to_string()).collect();
        options.gpus.per_worker =
            shares.get(rng.usize(..3)).copied().filter(|share| share.gpus() <= installed);
        options.gpus.monitor = Some(Arc::new(UnusedMonitor));
        let workers = [1, 1, 2, 3, 8][rng.usize(..5)];
        let marked = rng.bool();
        let pytest = PytestConfig {
            workers: options
                .gpus
                .slots()
                .map_or(workers, |slots| if rng.bool() { slots } else { slots.min(workers) }),
            max_failures: if rng.u8(..4) == 0 { Some(rng.usize(1..4)) } else { None },
            junit: Some("junit.xml".into()),
            ..PytestConfig::default()
        };
        let files = rng.usize(1..5);
        let grouped = rng.bool();
        let has_needs = rng.bool();
        let mut cases = Vec::new();
        for file in 0..files {
            for number in 0..rng.usize(1..9) {
                let group =
                    if grouped && rng.bool() { Some(rng.u8(..3).to_string()) } else { None };
                let has_mark = marked && installed > 0 && rng.bool();
                let gpus = if has_mark { Some(rng.usize(1..=installed)) } else { None };
                let resources = Resources { gpus, alone: marked && rng.u8(..6) == 0 };
                let needs = [Need::AllGpusToExist, Need::AllGpusToRun, Need::OwnGpu];
                let need = needs.get(rng.usize(..8)).copied().filter(|_| has_needs);
                let id = format!("f{file}.py::t{number}");
                cases.push(Case { id, file, group, resources, need });
            }
        }
        let has_history = rng.bool();
        let has_order = rng.bool();
        for case in &cases {
            if has_history && rng.u8(..4) > 0 {
                options.durations.insert(case.id.clone(), Duration::from_millis(rng.u64(..9000)));
            }
            if has_order && rng.u8(..8) == 0 {
                options.first_tests.insert(case.id.clone());
                options.first_files.insert(location(rng.usize(..files)).path);
            }
        }
        Self {
            rng,
            faults,
            options,
            pytest,
            files,
            cases,
            processes: BTreeMap::new(),
            announced: Vec::new(),
            split: None,
            results: Vec::new(),
            runs: HashMap::new(),
            passes: HashSet::new(),
            sick: HashSet::new(),
            leases: HashMap::new(),
            checks: Vec::new(),
            cancelled: false,
            lost_a_message: false,
            defect: None,
            damage: None,
            messages_sent: 0,
            dropped_a_result: false,
            replayed: HashMap::new(),
            host: None,
            whole_sessions: 0,
        }
    }

    /// The same suite on a machine of its own, which collects it in another order.
    pub(super) fn into_shard(mut self, number: usize, count: usize) -> Self {
        self.options.shard = Shard::new(number, count);
        self.rng = Rng::with_seed(self.rng.u64(..) ^ number as u64);
        self.rng.shuffle(&mut self.cases);
        self
    }
}
