//! What has to hold in every simulated run.

use std::collections::HashSet;

use gpu_test_report::{Outcome, Reused, Status, Test};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::{Damage, Defect, World};
use crate::Isolation;
use crate::protocol::Resources;

/// Orders of events that are too rare for the seeds below.
#[test]
fn rare_races_end_with_each_test_where_it_was_selected() {
    // Collectors die until so many GPUs are withdrawn that a lease has all the rest.
    assert_eq!(World::new(18_029_419_453_289_838_406, 5).run().status, Status::Error);
    // A collector reports after the others' deaths have left the workers with no selection.
    let shards =
        [1, 2].map(|number| World::new(8_161_425_725_529_593_204, 2).into_shard(number, 2));
    assert_ne!(shards.map(|mut world| world.run().status), [Status::Passed; 2]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

    #[test]
    fn whatever_goes_wrong_each_test_has_exactly_one_outcome(seed: u64, faults in 1..25_u8) {
        let mut world = World::new(seed, faults);
        let summary = world.run();

        let ids: HashSet<_> = world.results.iter().map(|test| &test.id).collect();
        prop_assert_eq!(ids.len(), world.results.len(), "an id was reported twice");
        prop_assert!(world.announced.iter().all(|id| ids.contains(id)), "a test has no outcome");
        for test in &world.results {
            prop_assert!(test.attempts <= world.options.retries + 1);
            prop_assert!(test.outcome != Outcome::Passed || world.passes.contains(&test.id));
            prop_assert_eq!(test.flaky, test.outcome == Outcome::Passed && test.attempts > 1);
        }
        for workers in world.runs.values() {
            prop_assert_eq!(workers.iter().collect::<HashSet<_>>().len(), workers.len(), "a retry reused a process");
        }
        prop_assert!(!summary.out_of_gpus || !world.sick.is_empty());
        let is_unreadable = |test: &Test| test.id.contains("(session)")
            && test.message.as_ref().is_some_and(|message| message.contains("unreadable message"));
        prop_assert_eq!(world.lost_a_message, world.results.iter().any(is_unreadable));
        prop_assert_eq!(world.cancelled, summary.status == Status::Cancelled);
        prop_assert!(world.whole_sessions <= 1, "two hosts have shown the whole suite");
        if summary.written_junit.is_some() {
            prop_assert_eq!(world.not_shown_once(), Vec::<&String>::new());
        }
        if summary.status == Status::Passed {
            prop_assert!(world.cases.iter().all(|case| world.passes.contains(&case.id)), "a false green");
            prop_assert!(world.results.iter().all(|test| test.outcome == Outcome::Passed));
        }
    }

    #[test]
    fn no_damage_to_a_message_makes_a_red_suite_green_and_no_result_can_be_dropped(
        seed: u64,
        defect in prop::option::of(select(vec![Defect::Test, Defect::Collection, Defect::Session])),
        damage in select(vec![Damage::Drop, Damage::Repeat, Damage::Corrupt]),
        which: Index,
    ) {
        let mut undamaged = World { defect, ..World::new(seed, 0) };
        prop_assert_eq!(undamaged.run().status == Status::Passed, defect.is_none());

        let damage = Some((damage, which.index(undamaged.messages_sent)));
        let mut world = World { defect, damage, ..World::new(seed, 0) };
        if world.run().status == Status::Passed {
            prop_assert!(defect.is_none() && !world.dropped_a_result, "a false green");
            prop_assert!(world.cases.iter().all(|case| world.passes.contains(&case.id)));
        }
    }

    #[test]
    fn whatever_goes_wrong_a_resumed_run_is_green_only_if_each_test_passed_in_one_of_the_runs(
        seed: u64,
        faults in 0..12_u8,
        kept in prop::collection::vec(any::<Index>(), 1..12),
    ) {
        let mut first = World::new(seed, 0);
        first.run();
        let mut world = World::new(seed, faults);
        for index in kept {
            let mut pass = index.get(&first.results).clone();
            pass.reused = Some(Reused::default());
            world.options.earlier.insert(pass.id.clone(), pass);
        }
        let status = world.run().status;

        let is_reused = |id: &String| world.options.earlier.contains_key(id);
        let ids: HashSet<_> = world.results.iter().map(|test| &test.id).collect();
        prop_assert_eq!(ids.len(), world.results.len(), "an id was reported twice");
        prop_assert!(world.announced.iter().all(|id| ids.contains(id)), "a test has no outcome");
        if status == Status::Passed {
            prop_assert!(world.cases.iter().all(|case| is_reused(&case.id) || world.passes.contains(&case.id)));
        }
        if faults == 0 {
            prop_assert_eq!(status, Status::Passed);
            prop_assert!(!world.runs.keys().any(is_reused), "a reused test ran");
            prop_assert!(world.results.iter().all(|test| test.reused.is_some() == is_reused(&test.id)));
        }
    }

    #[test]
    fn in_any_order_each_test_runs_on_exactly_one_shard(seed: u64, count in 1..5_usize) {
        let mut ran = Vec::new();
        for number in 1..=count {
            let mut world = World::new(seed, 0).into_shard(number, count);
            prop_assert_eq!(world.run().status, Status::Passed);
            ran.extend(world.results.into_iter().map(|test| test.id));
        }
        let mut all: Vec<_> = World::new(seed, 0).cases.into_iter().map(|case| case.id).collect();
        ran.sort();
        all.sort();
        prop_assert_eq!(ran, all);
    }

    #[test]
    fn whatever_goes_wrong_green_shards_that_agree_have_lost_no_test(seed: u64, faults in 1..6_u8) {
        let mut worlds = [1, 2].map(|number| World::new(seed, faults).into_shard(number, 2));
        let statuses = worlds.each_mut().map(|world| world.run().status);
        if statuses == [Status::Passed; 2] && worlds[0].split == worlds[1].split {
            for case in &worlds[0].cases {
                let passes = worlds.iter().filter(|world| world.passes.contains(&case.id));
                prop_assert_eq!(passes.count(), 1, "{}", case.id);
            }
        }
    }

    #[test]
    fn with_no_fault_each_test_runs_once_and_where_it_should(seed: u64) {
        let mut world = World::new(seed, 0);
        let summary = world.run();
        prop_assert_eq!(summary.status, Status::Passed);
        prop_assert!(summary.written_junit.is_some() && world.not_shown_once().is_empty());
        prop_assert_eq!(world.results.len(), world.cases.len());
        prop_assert!(world.results.iter().all(|test| test.outcome == Outcome::Passed && test.attempts == 1));
        prop_assert!(world.cases.iter().all(|case| case.need.is_some() || world.runs[&case.id].len() == 1));

        let used = world.workers_of(|_| true).len();
        match world.options.isolation {
            Isolation::Test => prop_assert_eq!(used, world.cases.len()),
            _ if world.cases.iter().any(|case| case.resources != Resources::default() || case.need.is_some()) => {}
            Isolation::File => {
                prop_assert_eq!(used, world.files);
                prop_assert!((0..world.files).all(|file| world.workers_of(|case| case.file == file).len() == 1));
            }
            Isolation::None => {
                prop_assert!(used == 1 || world.pytest.workers > 1);
                for group in world.cases.iter().filter_map(|case| case.group.as_ref()) {
                    prop_assert_eq!(world.workers_of(|case| case.group.as_ref() == Some(group)).len(), 1);
                }
            }
        }
    }
}
