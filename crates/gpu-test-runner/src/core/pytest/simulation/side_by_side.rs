//! Several simulated suites that lease from one set of GPUs.

use std::num::NonZeroUsize;
use std::time::Duration;

use fastrand::Rng;
use gpu_test_report::{Outcome, Status};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{PytestCore, World};
use crate::core::Core;
use crate::protocol::{Command, Input, WorkerUpdate};
use crate::{Share, SharedGpus, Summary};

const INSTALLED: usize = 8;

struct Suite {
    world: World,
    /// `None` once the suite is over, which frees its GPUs.
    core: Option<PytestCore>,
    summary: Option<Summary>,
}

impl Suite {
    fn new(number: usize, rng: &mut Rng, faults: u8, shared: &SharedGpus) -> Self {
        let mut world = World::new(rng.u64(..), faults);
        let size = NonZeroUsize::MIN.saturating_add(rng.usize(..2));
        let share = if rng.bool() { Share::Whole(size) } else { Share::OneAmong(size) };
        world.pytest.workers = rng.usize(1..4);
        let gpus = &mut world.options.gpus;
        gpus.ids = (0..INSTALLED).map(|gpu| gpu.to_string()).collect();
        gpus.per_worker = Some(share);
        let names = gpus.ids.iter().map(|id| (id.clone(), id.clone())).collect();
        let mut options = world.options.clone();
        options.gpus.reservation = Some(shared.reserve(number, names, world.pytest.workers));
        Self { world, core: Some(PytestCore::new(&options)), summary: None }
    }

    /// Returns whether the core had any command.
    fn advance(&mut self, now: Duration, input: Input<WorkerUpdate>, sick: &[String]) -> bool {
        let Some(core) = &mut self.core else { return false };
        let commands = core.advance(now, input);
        let has_acted = !commands.is_empty();
        for command in commands {
            if let Command::Start { gpus, .. } = &command {
                assert!(
                    gpus.iter().all(|gpu| !sick.contains(&gpu.to_string())),
                    "a sick GPU was leased"
                );
            }
            self.world.execute(command);
        }
        self.summary = core.summary();
        self.core.take_if(|_| self.summary.is_some());
        has_acted || self.summary.is_some()
    }

    fn is_using(&self, gpu: usize) -> bool {
        self.world.holders(gpu).any(|process| process.is_testing)
    }

    /// The next thing that happens in this suite, unless it waits for a clock or for another suite.
    fn next_input(&mut self) -> Option<Input<WorkerUpdate>> {
        self.core.as_ref()?;
        if !self.world.checks.is_empty() {
            return Some(self.world.finish_check());
        }
        let awake = self.world.awake();
        let id = self.world.rng.choice(awake)?;
        Some(self.world.step(id))
    }
}

fn run(seed: u64, count: usize, faults: u8) -> Vec<Suite> {
    let mut rng = Rng::with_seed(seed);
    let shared = SharedGpus::default();
    let mut suites: Vec<_> =
        (0..count).map(|it| Suite::new(it, &mut rng, faults, &shared)).collect();
    let mut now = Duration::ZERO;
    for _ in 0..200_000 {
        rng.shuffle(&mut suites);
        let mut has_acted = false;
        for suite in &mut suites {
            let input = suite.next_input();
            has_acted |= input.is_some();
            has_acted |= suite.advance(now, input.unwrap_or(Input::Tick), &shared.withdrawn());
        }
        for gpu in 0..INSTALLED {
            let users = suites.iter().filter(|suite| suite.is_using(gpu));
            assert!(users.count() <= 1, "two suites have one GPU");
        }
        if suites.iter().all(|suite| suite.core.is_none()) {
            return suites;
        }
        // A tick may change only what a suite wants, which the others see in the next round.
        if !has_acted
            && !suites.iter_mut().any(|it| it.advance(now, Input::Tick, &shared.withdrawn()))
        {
            let wakes = suites.iter().filter_map(|suite| suite.core.as_ref()?.next_wake());
            now = now.max(wakes.min().expect("the suites wait for each other for ever"));
        }
    }
    panic!("the run does not end");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    #[test]
    fn suites_share_no_gpu_and_all_end_with_an_outcome_for_each_test(seed: u64, count in 2..6_usize, faults in 0..6_u8) {
        for Suite { world, summary, .. } in run(seed, count, faults) {
            prop_assert!(world.announced.iter().all(|id| world.results.iter().any(|test| test.id == *id)));
            let has_passed = summary.is_some_and(|summary| summary.status == Status::Passed);
            prop_assert!(has_passed || faults > 0);
            if has_passed {
                prop_assert_eq!(world.results.len(), world.cases.len());
                prop_assert!(world.results.iter().all(|test| test.outcome == Outcome::Passed));
            }
        }
    }
}
