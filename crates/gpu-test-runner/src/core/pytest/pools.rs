//! The tests that wait to be run.
//!
//! A *pool* is the set of tests that one kind of worker can run: everything, one file, one retry,
//! or the tests whose marks ask for the same resources.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::workers::Worker;
use crate::Isolation;
use crate::estimates::file_of;
use crate::gpu::GpuPool;
use crate::protocol::{CollectedTest, Conditions, Location, Resources, Scope};

/// After this many workers in a row die before any test, the next would too.
const MOST_FAILED_STARTS: u32 = 3;

pub(super) type PoolId = usize;

/// A test with no final result yet. It is not `Clone`, so it is always in exactly one place.
pub(super) struct PendingTest {
    /// Numbers the suite's tests, since an id may occur twice.
    pub(super) key: usize,
    pub(super) id: String,
    pub(super) pool: PoolId,
    pub(super) file: Arc<Path>,
    /// Known once the test has been started.
    pub(super) line: Option<u32>,
    /// Tests of a pool with the same group must run on one worker.
    pub(super) group: usize,
    /// Tests of a pool with the same chain share a worker even if each test is isolated.
    pub(super) chain: Option<usize>,
    /// How many GPUs the test's mark asks for.
    gpus: usize,
    pub(super) parameters: Option<String>,
    pub(super) conditions: Option<Box<Conditions>>,
    /// What the test has turned out to depend on.
    pub(super) prerequisites: Vec<String>,
    /// Whether the test has begun once, and has failed on a GPU that was then withdrawn.
    pub(super) has_met_a_sick_gpu: bool,
    /// Whether the earlier tests of its file have to run before it, in the same process.
    pub(super) needs_whole_file: bool,
    /// Counts from 0.
    pub(super) try_number: u32,
    /// What pytest-rerunfailures has left for the next try, if the last one killed its process.
    pub(super) reruns_left: Option<u32>,
}

#[derive(Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Pool {
    pub(super) scope: Scope,
    /// What the pool's workers need, where that differs from an ordinary worker.
    pub(super) resources: Resources,
    pub(super) queue: VecDeque<PendingTest>,
    /// Whether a worker has reported the pool's tests.
    pub(super) is_collected: bool,
    pub(super) is_retry: bool,
    /// Whether the pool's tests could not run with an ordinary lease, and so wait for all others.
    is_deferred: bool,
    /// Whether pytest has refused to run with a lease, so that all of the pool's tests are deferred.
    pub(super) needs_all_gpus: bool,
    /// Whether the pool's workers collect every file, although they run the tests of one.
    pub(super) collects_all: bool,
    /// Whether a worker has left without an exit status, and none has ended with one since.
    pub(super) owes_exit_status: bool,
    /// Whether the snapshot proved wrong for these tests, so that their workers are not forked.
    pub(super) is_cold: bool,
    /// Whether it is no use starting another worker for the pool.
    pub(super) is_abandoned: bool,
    /// The files and folders that have killed a worker that collected them.
    pub(super) skip: Vec<PathBuf>,
    /// How many workers in a row died before any test.
    pub(super) failed_starts: u32,
}

impl Pool {
    pub(super) fn has_work(&self) -> bool {
        !self.is_abandoned && (!self.is_collected || !self.queue.is_empty())
    }

    /// Counts the death of a worker, if that came before its first test.
    pub(super) fn count_failed_start(&mut self, worker: &Worker) {
        self.failed_starts += u32::from(!worker.has_started_a_test);
        self.is_abandoned |= self.failed_starts >= MOST_FAILED_STARTS;
    }

    /// The file or folder that the pool is for, while it has yet to be collected or listed.
    pub(super) fn uncollected_location(&self) -> Option<&Location> {
        let (Scope::File(file) | Scope::Listing(Some(file))) = &self.scope else { return None };
        if self.is_collected { None } else { Some(file) }
    }
}

/// How a pool's tests are handed to its workers.
#[derive(PartialEq)]
pub(super) enum DispatchMode {
    /// Each test gets a worker of its own, or each chain of tests.
    OneTest,
    /// One worker takes the whole pool.
    Whole,
    /// Several workers claim a file at a time.
    Shared,
}

#[derive(Default)]
pub(super) struct Pools {
    /// How many workers may run at once. That is one, unless they have a controller.
    pub(super) slots: usize,
    /// If workers share their tests and collect others too, the ids of the former.
    pub(super) shared_ids: Vec<String>,
    isolation: Isolation,
    all: Vec<Pool>,
    /// The pools that may still have work, most urgent first.
    open: VecDeque<PoolId>,
    test_count: usize,
    /// The most GPUs that any test's mark asks for.
    most_gpus: usize,
}

impl Pools {
    pub(super) fn new(isolation: Isolation) -> Self {
        let mut pools = Self { slots: 1, isolation, ..Self::default() };
        pools.open(if isolation == Isolation::None { Scope::All } else { Scope::Listing(None) });
        pools
    }

    pub(super) fn get(&self, id: PoolId) -> &Pool {
        &self.all[id]
    }

    pub(super) fn get_mut(&mut self, id: PoolId) -> &mut Pool {
        &mut self.all[id]
    }

    /// The open pools, most urgent first.
    pub(super) fn iter_open(&self) -> impl Iterator<Item = (PoolId, &Pool)> {
        self.open.iter().map(|&id| (id, &self.all[id]))
    }

    /// Whether no pool has anything left to collect or to hand out.
    pub(super) fn is_idle(&self) -> bool {
        self.iter_open().all(|(_, pool)| !pool.has_work())
    }

    /// Whether any test was ever queued.
    pub(super) fn had_tests(&self) -> bool {
        self.test_count > 0
    }

    pub(super) fn dispatch_mode(&self, id: PoolId) -> DispatchMode {
        if self.all[id].is_retry || self.isolation == Isolation::Test {
            DispatchMode::OneTest
        } else if self.all[id].scope == Scope::All && self.slots > 1 {
            DispatchMode::Shared
        } else {
            DispatchMode::Whole
        }
    }

    /// Adds a pool that has yet to be collected, behind the others.
    pub(super) fn open(&mut self, scope: Scope) {
        self.insert(self.open.len(), Pool { scope, ..Pool::default() });
    }

    /// Adds a pool with no tests, for a worker that only has to end a session.
    pub(super) fn add_empty(&mut self, scope: Scope) -> PoolId {
        let skip = self.all[0].skip.clone();
        self.insert(0, Pool { scope, skip, is_collected: true, ..Pool::default() })
    }

    /// The pools whose sessions no worker has ended. A retry's session does not count, nor does that
    /// of a file which cannot be collected.
    pub(super) fn without_exit_status(&self) -> impl Iterator<Item = PoolId> {
        let is_owed = |pool: &Pool| pool.owes_exit_status && !pool.is_retry && !pool.is_abandoned;
        self.ids().filter(move |&id| is_owed(&self.all[id]))
    }

    /// Forgets the open pools that have neither work nor workers.
    pub(super) fn close_drained(&mut self, has_workers: impl Fn(PoolId) -> bool) {
        self.open.retain(|&id| self.all[id].has_work() || has_workers(id));
    }

    pub(super) fn ids(&self) -> Range<PoolId> {
        0..self.all.len()
    }

    /// Queues the tests that a worker of `parent` has collected, each with its group's number.
    pub(super) fn add_tests(
        &mut self,
        parent: PoolId,
        files: Vec<PathBuf>,
        tests: Vec<(usize, CollectedTest)>,
        gpu_pool: &GpuPool,
        need_all_gpus: &BTreeSet<String>,
    ) {
        let files: Vec<Arc<Path>> = files.into_iter().map(Arc::from).collect();
        for (group, test) in tests {
            let CollectedTest { id, file, chain, resources: marks, parameters, conditions, .. } =
                test;
            let own_gpus = marks.gpus.filter(|&gpus| gpu_pool.needs_own_lease(gpus));
            let alone = marks.alone && self.slots > 1;
            let pool = self.pool_for(parent, Resources { gpus: own_gpus, alone });
            let key = self.test_count;
            let file = files[file].clone();
            let gpus = marks.gpus.unwrap_or_default();
            let test = PendingTest {
                key,
                id,
                pool,
                file,
                line: None,
                group,
                chain,
                gpus,
                parameters,
                conditions,
                prerequisites: Vec::new(),
                has_met_a_sick_gpu: false,
                needs_whole_file: false,
                try_number: 0,
                reruns_left: None,
            };
            self.all[pool].queue.push_back(test);
            self.test_count += 1;
            self.most_gpus = self.most_gpus.max(gpus);
        }
        if !need_all_gpus.is_empty() && gpu_pool.narrows(Resources::default()) {
            let is_known = |test: &PendingTest| test.gpus == 0 && need_all_gpus.contains(&test.id);
            for test in self.take_with_chains(parent, is_known) {
                self.defer(test, Resources::ALL_GPUS);
            }
        }
    }

    /// Removes the pool's queued tests that are wanted, and those that are in a chain with one.
    pub(super) fn take_with_chains(
        &mut self,
        id: PoolId,
        is_wanted: impl Fn(&PendingTest) -> bool,
    ) -> VecDeque<PendingTest> {
        let queue = &mut self.all[id].queue;
        let chains: HashSet<_> =
            queue.iter().filter_map(|it| it.chain.filter(|_| is_wanted(it))).collect();
        let is_taken = |test: &PendingTest| {
            is_wanted(test) || test.chain.is_some_and(|it| chains.contains(&it))
        };
        let (taken, kept) = queue.drain(..).partition(is_taken);
        *queue = kept;
        taken
    }

    /// Queues a test behind all others, to run with these resources as if for the first time.
    pub(super) fn defer(&mut self, test: PendingTest, resources: Resources) {
        let Pool { scope, skip, is_cold, collects_all, is_retry, .. } = &self.all[test.pool];
        if *is_retry {
            return self.add_retry_with(test, resources);
        }
        let fits = |pool: &Pool| {
            pool.is_deferred
                && !pool.is_abandoned
                && pool.resources == resources
                && pool.scope == *scope
        };
        let found = self.iter_open().find(|(_, pool)| fits(pool)).map(|(id, _)| id);
        let new = Pool {
            scope: scope.clone(),
            resources,
            is_collected: true,
            is_deferred: true,
            collects_all: *collects_all,
            is_cold: *is_cold,
            skip: skip.clone(),
            ..Pool::default()
        };
        let pool = found.unwrap_or_else(|| self.insert(self.open.len(), new));
        let queue = &mut self.all[pool].queue;
        let position = queue.partition_point(|other| other.key < test.key);
        queue.insert(position, PendingTest { pool, ..test });
    }

    /// Makes the pool the least urgent.
    pub(super) fn postpone(&mut self, id: PoolId) {
        self.open.retain(|&other| other != id);
        self.open.push_back(id);
    }

    /// Queues a test that has run before in a pool of its own, ahead of the others.
    pub(super) fn add_retry(&mut self, test: PendingTest) {
        let resources = self.all[test.pool].resources;
        self.add_retry_with(test, resources);
    }

    /// Queues tests of one file that have run before, for a worker that also runs the file's others.
    /// Those that need the same resources share one.
    pub(super) fn add_whole_file(&mut self, tests: Vec<PendingTest>) {
        let mut pools: BTreeMap<Resources, PoolId> = BTreeMap::new();
        for test in tests {
            let test = PendingTest { chain: Some(0), needs_whole_file: true, ..test };
            let resources = self.all[test.pool].resources;
            if let Some(&pool) = pools.get(&resources) {
                self.all[pool].queue.push_back(PendingTest { pool, ..test });
            } else {
                pools.insert(resources, self.all.len());
                self.add_retry_with(test, resources);
            }
        }
    }

    fn add_retry_with(&mut self, test: PendingTest, resources: Resources) {
        let is_cold = self.all[test.pool].is_cold;
        let file = Location { path: test.file.to_path_buf(), id: file_of(&test.id).to_owned() };
        let pool = Pool { scope: Scope::File(file), resources, is_cold, ..Pool::default() };
        let pool = self.insert(0, Pool { is_collected: true, is_retry: true, ..pool });
        if self.all[0].collects_all || self.all[test.pool].collects_all {
            self.widen(pool);
        }
        self.give_back(PendingTest { pool, ..test });
    }

    /// Whether the pool is a retry that collects less than the first try's worker did.
    pub(super) fn is_narrow_retry(&self, id: PoolId) -> bool {
        let pool = &self.all[id];
        pool.is_retry && !pool.collects_all && self.isolation == Isolation::None
    }

    /// Has a file's workers collect everything, since it needs the tests of other files, or what those
    /// do on import.
    pub(super) fn widen(&mut self, id: PoolId) {
        self.all[id].collects_all = true;
        self.all[id].skip = self.all[0].skip.clone();
    }

    /// Returns a test to the front of its pool's queue.
    pub(super) fn give_back(&mut self, test: PendingTest) {
        self.all[test.pool].queue.push_front(test);
    }

    /// Removes the pool's queued tests whose marks ask for more than `gpus`.
    pub(super) fn take_too_big(&mut self, id: PoolId, gpus: usize) -> VecDeque<PendingTest> {
        if self.most_gpus <= gpus {
            return VecDeque::new();
        }
        let (kept, taken) = self.all[id].queue.drain(..).partition(|test| test.gpus <= gpus);
        self.all[id].queue = kept;
        taken
    }

    /// Finds or adds the pool for the tests of `parent` that need these resources.
    fn pool_for(&mut self, parent: PoolId, resources: Resources) -> PoolId {
        if resources == Resources::default() {
            return parent;
        }
        let Pool { scope, skip, is_cold, .. } = &self.all[parent];
        let fits =
            |pool: &Pool| !pool.is_deferred && pool.resources == resources && pool.scope == *scope;
        if let Some((id, _)) = self.iter_open().find(|(_, pool)| fits(pool)) {
            return id;
        }
        // Greater requests go first. But with isolation such tests turn up file by file, so they
        // wait behind the ordinary ones, and the machine is emptied once and not for each file.
        let position = self.iter_open().position(|(_, other)| {
            let is_ordinary = other.resources == Resources::default();
            let is_less = other.resources < resources;
            other.is_deferred || (is_less && (self.isolation == Isolation::None || !is_ordinary))
        });
        let pool = Pool { scope: scope.clone(), skip: skip.clone(), resources, ..Pool::default() };
        let pool = Pool { is_collected: true, is_cold: *is_cold, ..pool };
        self.insert(position.unwrap_or(self.open.len()), pool)
    }

    fn insert(&mut self, position: usize, pool: Pool) -> PoolId {
        self.open.insert(position, self.all.len());
        self.all.push(pool);
        self.all.len() - 1
    }
}
