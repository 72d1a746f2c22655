//! What runs first: what the caller asks for, and with several workers the longest files.
//!
//! Every sort here is stable, so whatever has no reason to move stays in the order of collection.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::Options;
use crate::estimates::{self, file_of, ids_within};
use crate::protocol::CollectedTest;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    NamedTest,
    NamedFile,
    Usual,
}

fn urgency(options: &Options, is_named: bool, file: &Path) -> Urgency {
    if is_named {
        Urgency::NamedTest
    } else if options.first_files.contains(file) {
        Urgency::NamedFile
    } else {
        Urgency::Usual
    }
}

/// Unless `sequence` is empty, leaves only its tests, in its order. A function stands for all its parameters.
pub(super) fn apply_sequence(sequence: &[String], tests: &mut Vec<CollectedTest>) {
    let places: HashMap<_, _> = sequence.iter().map(String::as_str).zip(0_usize..).collect();
    if !places.is_empty() {
        let place = |test: &CollectedTest| {
            places.get(&*test.id).or(places.get(test.id.split('[').next()?)).copied()
        };
        tests.retain(|test| place(test).is_some());
        tests.sort_by_key(place);
    }
}

/// Sorts tests, and gives each a number that it shares with the rest of its group.
pub(super) fn of_tests(
    options: &Options,
    is_parallel: bool,
    files: &[PathBuf],
    tests: Vec<CollectedTest>,
) -> Vec<(usize, CollectedTest)> {
    let mut groups = HashMap::new();
    let mut urgencies = Vec::new();
    let mut numbered = Vec::new();
    for (position, test) in tests.into_iter().enumerate() {
        let CollectedTest { id, file, group, .. } = &test;
        let group = group.clone().map_or(position, |name| *groups.entry(name).or_insert(position));
        let is_named = [id, file_of(id)].iter().any(|&id| options.first_tests.contains(id));
        urgencies.push(urgency(options, is_named, &files[*file]));
        urgencies[group] = urgencies[group].min(urgencies[position]);
        numbered.push((group, test));
    }
    // With several workers, a group's tests move up to its first, so that one worker can claim
    // them.
    numbered.sort_by_key(|&(group, _)| (urgencies[group], if is_parallel { group } else { 0 }));
    if !is_parallel || options.durations.is_empty() {
        return numbered;
    }

    let ids: Vec<_> = numbered.iter().map(|(_, test)| test.id.as_str()).collect();
    let mut times = estimates::of_tests(&ids, &options.durations).into_iter();
    let claims = numbered.chunk_by(|(a, test_a), (b, test_b)| {
        urgencies[*a] == urgencies[*b] && (a == b || test_a.file == test_b.file)
    });
    let mut keys = Vec::new();
    for claim in claims {
        let time: u64 = times.by_ref().take(claim.len()).sum();
        keys.extend(claim.iter().map(|&(group, _)| (urgencies[group], Reverse(time))));
    }
    sorted_by(keys, numbered)
}

/// Sorts files that each get a process. `describe` gives a file's id and its absolute path.
pub(crate) fn of_files<T>(
    options: &Options,
    is_parallel: bool,
    files: Vec<T>,
    describe: impl Fn(&T) -> (String, PathBuf),
) -> Vec<T> {
    let described: Vec<_> = files.iter().map(describe).collect();
    let ids: Vec<_> = described.iter().map(|(id, _)| id.as_str()).collect();
    let times = estimates::of_files(&ids, &options.durations);
    let keys = described.iter().zip(times).map(|((id, path), time)| {
        let named = &options.first_tests;
        let is_named = named.contains(id) || named.range(ids_within(id)).next().is_some();
        (urgency(options, is_named, path), Reverse(if is_parallel { time } else { 0 }))
    });
    sorted_by(keys.collect(), files)
}

fn sorted_by<K: Ord + Copy, T>(keys: Vec<K>, values: Vec<T>) -> Vec<T> {
    let mut pairs: Vec<_> = keys.into_iter().zip(values).collect();
    pairs.sort_by_key(|&(key, _)| key);
    pairs.into_iter().map(|(_, value)| value).collect()
}
