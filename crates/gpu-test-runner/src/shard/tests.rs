//! What holds of every division. A seed picks the suite.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::split::{Item, assign};
use crate::estimates::file_of;

/// Each test's id and its microseconds, which as in real suites span orders of magnitude.
fn suite(rng: &mut Rng, files: usize, most_tests: usize) -> Vec<(String, u64)> {
    let mut tests = Vec::new();
    for file in 0..files {
        let scale = rng.u32(10..17);
        for test in 0..rng.usize(1..=most_tests) {
            let longest = 1 << (scale + rng.u32(..5));
            tests.push((format!("f{file}.py::t{test:03}"), rng.u64(100..longest)));
        }
    }
    tests
}

fn items(tests: &[(String, u64)]) -> Vec<Item<'_>> {
    tests.iter().map(|(id, weight)| Item::new(id, file_of(id), *weight, true)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 300, ..Default::default() })]

    #[test]
    fn the_order_of_collection_changes_nothing_and_groups_stay_whole(seed: u64, count in 1..40_usize) {
        let mut rng = Rng::with_seed(seed);
        let tests = suite(&mut rng, count % 7, 30);
        let head_starts: Vec<_> = (0..count).map(|_| rng.u64(..2) * rng.u64(..1_000_000)).collect();
        let mut items = items(&tests);
        for item in &mut items {
            item.group = ["a", "b"].get(rng.usize(..20)).copied();
            item.weight = [item.weight, 1000, 0][rng.usize(..3)];
        }
        let by_id = |items: &[Item<'_>]| -> HashMap<_, _> {
            items.iter().map(|item| item.id.to_owned()).zip(assign(items, &head_starts)).collect()
        };
        let shards = by_id(&items);
        rng.shuffle(&mut items);
        prop_assert_eq!(&shards, &by_id(&items));
        prop_assert_eq!(shards.len(), tests.len());
        prop_assert!(shards.values().all(|&shard| shard < count));
        for group in ["a", "b"] {
            let members = items.iter().filter(|item| item.group == Some(group));
            prop_assert!(members.map(|item| shards[item.id]).collect::<HashSet<_>>().len() <= 1);
        }
    }

    #[test]
    fn a_division_ends_about_as_soon_as_one_of_single_tests_and_cuts_few_files(seed: u64, files in 1..30_usize, count in 2..9_usize) {
        let tests = suite(&mut Rng::with_seed(seed), files, 80);
        let mut loads = vec![0; count];
        let mut parts = HashSet::new();
        for ((id, weight), shard) in tests.iter().zip(assign(&items(&tests), &vec![0; count])) {
            loads[shard] += weight;
            parts.insert((file_of(id), shard));
        }

        let mut weights: Vec<_> = tests.iter().map(|&(_, weight)| weight).collect();
        weights.sort_unstable();
        let has_only_short_tests = weights[weights.len() - 1] * 20 * (count as u64) < weights.iter().sum();
        let mut singly = vec![0; count];
        for weight in weights.into_iter().rev() {
            *singly.iter_mut().min().unwrap() += weight;
        }
        let ours = *loads.iter().max().unwrap();
        let theirs = *singly.iter().max().unwrap();
        prop_assert!(ours <= theirs + theirs / 50 + 10_000, "{ours} against {theirs}");
        if has_only_short_tests {
            prop_assert!(parts.len() <= files + 3 * count, "{} parts of {files} files", parts.len());
        }
    }
}
