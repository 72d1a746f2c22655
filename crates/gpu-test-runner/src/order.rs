//! What runs first: what the caller asks for, and with several workers the longest files.
//!
//! Everything here sorts, stably, so nothing is left out and the rest stays as it was collected.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::Options;
use crate::lengths::{self, file_of};
use crate::protocol::worker::CollectedTest;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    NamedTest,
    NamedFile,
    Usual,
}

fn urgency(options: &Options, is_named: bool, file: &Path) -> Urgency {
    if is_named {
        Urgency::NamedTest
    } else if !options.first_files.is_empty() && options.first_files.contains(file) {
        Urgency::NamedFile
    } else {
        Urgency::Usual
    }
}

/// Sorts tests, each with a number that it shares with the rest of its group.
pub(crate) fn of_tests(
    options: &Options,
    is_parallel: bool,
    files: &[PathBuf],
    tests: Vec<CollectedTest>,
) -> Vec<(usize, CollectedTest)> {
    let (mut groups, mut urgencies, mut numbered) = (HashMap::new(), Vec::new(), Vec::new());
    for (position, test) in tests.into_iter().enumerate() {
        let CollectedTest { id, file, group, .. } = &test;
        let group = group.clone().map_or(position, |name| *groups.entry(name).or_insert(position));
        let is_named = [id, file_of(id)].iter().any(|&it| options.first_tests.contains(it));
        urgencies.push(urgency(options, is_named, &files[*file]));
        urgencies[group] = urgencies[group].min(urgencies[position]);
        numbered.push((group, test));
    }
    // The tests of a group gather behind its first, so that one worker can claim them.
    numbered.sort_by_key(|&(group, _)| (urgencies[group], is_parallel.then_some(group)));
    if !is_parallel || options.durations.is_empty() {
        return numbered;
    }

    let ids: Vec<_> = numbered.iter().map(|(_, test)| test.id.as_str()).collect();
    let mut lengths = lengths::of_tests(&ids, &options.durations).into_iter();
    let claims = numbered.chunk_by(|(a, test_a), (b, test_b)| {
        urgencies[*a] == urgencies[*b] && (a == b || test_a.file == test_b.file)
    });
    let mut keys = Vec::new();
    for claim in claims {
        let length: u64 = lengths.by_ref().take(claim.len()).sum();
        keys.extend(claim.iter().map(|&(group, _)| (urgencies[group], Reverse(length))));
    }
    sorted(keys, numbered)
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
    let lengths = lengths::of_files(&ids, &options.durations);
    let keys = described.iter().zip(lengths).map(|((id, path), length)| {
        let mut within = options.first_tests.range(format!("{id}::")..format!("{id}:;"));
        let is_named = options.first_tests.contains(id) || within.next().is_some();
        (urgency(options, is_named, path), Reverse(is_parallel.then_some(length)))
    });
    sorted(keys.collect(), files)
}

fn sorted<K: Ord + Copy, T>(keys: Vec<K>, values: Vec<T>) -> Vec<T> {
    let mut pairs: Vec<_> = keys.into_iter().zip(values).collect();
    pairs.sort_by_key(|&(key, _)| key);
    pairs.into_iter().map(|(_, value)| value).collect()
}
