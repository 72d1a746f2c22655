//! Joins a suite's shards, and reports any sign that a test did not run exactly once.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::phrases::{describe_groups, group_by_value, listed};
use crate::model::{Attempt, Outcome, Split, Status, Suite, Test, WarningCount};

/// One run's share of a suite.
pub(super) struct Piece {
    pub(super) source: String,
    pub(super) suite: Suite,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shard {
    count: usize,
    number: usize,
}

impl Shard {
    /// Parses the suite's `K/N`. An unsharded suite is `1/1`. The error holds the invalid text.
    pub(super) fn of(suite: &Suite) -> Result<Self, &str> {
        let text = suite.shard.as_deref().unwrap_or("1/1");
        let (number, count) = text.split_once('/').ok_or(text)?;
        match (number.parse(), count.parse()) {
            (Ok(number), Ok(count)) if (1..=count).contains(&number) => Ok(Self { count, number }),
            _ => Err(text),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

/// Joins the pieces of one suite, and adds to `mismatches` whatever does not fit. `pieces` must not
/// be empty.
pub(super) fn join(mut pieces: Vec<Piece>, mismatches: &mut Vec<String>) -> Suite {
    pieces.sort_by_key(|piece| Shard::of(&piece.suite).ok());
    number_masked_ids(&mut pieces);
    let found = check(&pieces);
    let mut suites = pieces.into_iter().map(|piece| piece.suite);
    let mut whole = suites.next().expect("a suite has a piece");
    let mut files: HashSet<_> = whole.tests.iter().filter_map(collection_result_key).collect();
    let mut next_worker = worker_count(&mut whole);
    for mut suite in suites {
        let offset = next_worker;
        next_worker = offset.saturating_add(worker_count(&mut suite));
        for number in worker_numbers(&mut suite) {
            *number = number.saturating_add(offset);
        }
        suite.tests.retain(|test| collection_result_key(test).is_none_or(|key| files.insert(key)));
        add_shard(&mut whole, suite);
    }
    let mut warnings = HashSet::new();
    whole.warnings.retain(|warning| warnings.insert(warning.clone()));
    whole.shard = None;
    whole.split = None;
    whole.identity = None;
    whole.expected = Some(whole.tests.len());
    if !found.is_empty() {
        whole.status = Status::Failed;
        whole.reason = Some(found.join("; "));
    }
    mismatches
        .extend(found.iter().map(|mismatch| format!("suite `{}`: {mismatch}", whole.title())));
    whole
}

/// Each shard masks the secrets in its own ids, so the tests of two shards may have come to one id.
fn number_masked_ids(pieces: &mut [Piece]) {
    let mut counts = HashMap::<_, usize>::new();
    let tests = pieces.iter_mut().flat_map(|piece| &mut piece.suite.tests);
    for test in tests.filter(|test| test.id.contains("***") && test.id.contains("::")) {
        let count = counts.entry((test.call, test.id.clone())).or_default();
        *count += 1;
        if *count > 1 {
            test.id = format!("{} ({count})", test.id);
        }
    }
}

pub(super) fn attempts(tests: &mut [Test]) -> impl Iterator<Item = &mut Attempt> {
    tests.iter_mut().flat_map(Test::attempts_mut)
}

/// Every worker number in the suite. A worker that was killed with its run appears only in its
/// tests' attempts, and not in `suite.workers`.
fn worker_numbers(suite: &mut Suite) -> impl Iterator<Item = &mut usize> {
    let of_tests = attempts(&mut suite.tests).filter_map(|attempt| attempt.worker.as_mut());
    suite.workers.iter_mut().map(|worker| &mut worker.number).chain(of_tests)
}

fn worker_count(suite: &mut Suite) -> usize {
    worker_numbers(suite).map(|number| number.saturating_add(1)).max().unwrap_or(0)
}

/// Returns a key for removing duplicates if `test` is really a file or a class that was skipped or could not
/// be collected. Every shard may report such a file.
fn collection_result_key(test: &Test) -> Option<(Option<u32>, String, Option<String>)> {
    let is_file =
        matches!(test.outcome, Outcome::Error | Outcome::Skipped) && !test.id.contains("::");
    // A class that cannot be collected has a traceback, and has never been started.
    let is_class =
        test.outcome == Outcome::Error && test.traceback.is_some() && test.start.is_none();
    let error = test.message.as_ref().filter(|_| test.fails());
    if is_file || is_class { Some((test.call, test.id.clone(), error.cloned())) } else { None }
}

fn add_shard(whole: &mut Suite, mut shard: Suite) {
    let severity = |suite: &Suite| match suite.status {
        // A shard that was assigned no tests passes even where the suite cannot run, so it must not
        // outrank a shard that skipped the suite.
        Status::Passed if suite.tests.is_empty() => 0,
        Status::Skipped => 1,
        Status::Passed => 2,
        Status::Cancelled => 3,
        Status::Failed => 4,
        Status::Error => 5,
    };
    if severity(&shard) > severity(whole) {
        whole.status = shard.status;
        whole.reason = shard.reason;
        if !shard.packages.is_empty() {
            whole.packages = std::mem::take(&mut shard.packages);
        }
    }
    whole.hash_seed = whole.hash_seed.or(shard.hash_seed);
    if whole.versions.is_empty() {
        whole.versions = shard.versions;
    }
    if whole.gpus.is_empty() {
        whole.gpus = shard.gpus;
    }
    whole.as_committed &= shard.as_committed;
    whole.has_clean_tree &= shard.has_clean_tree;
    whole.is_narrowed |= shard.is_narrowed;
    whole.has_failed_session |= shard.has_failed_session;
    if whole.packages.is_empty() {
        whole.packages = shard.packages;
    }
    shard.changed_packages.retain(|change| !whole.changed_packages.contains(change));
    whole.changed_packages.append(&mut shard.changed_packages);
    whole.duration += shard.duration;
    whole.warnings.append(&mut shard.warnings);
    let counts = whole.warning_count.into_iter().chain(shard.warning_count);
    whole.warning_count = counts.reduce(WarningCount::plus);
    whole.workers.append(&mut shard.workers);
    whole.tests.append(&mut shard.tests);
}

/// Returns the mismatches among a suite's pieces. Stops at a mismatch that would cause further
/// ones, so that only the root cause is reported.
fn check(pieces: &[Piece]) -> Vec<String> {
    let mut shards = Vec::new();
    for Piece { source, suite } in pieces {
        match Shard::of(suite) {
            Ok(shard) => shards.push((shard, suite)),
            Err(text) => return vec![format!("`{text}` in {source} is not a shard")],
        }
    }
    let sources = || shards.iter().zip(pieces).map(|((shard, _), piece)| (*shard, &piece.source));
    let counts = group_by_value(sources().map(|(shard, source)| (shard.count, source)));
    if counts.len() > 1 {
        let groups = describe_groups(&counts, usize::to_string);
        return vec![format!("its parts have different numbers of shards: {groups}")];
    }
    let runs = group_by_value(sources());
    if let Some((shard, names)) = runs.iter().find(|(_, names)| names.len() > 1) {
        let what = if shard.count == 1 { "it".into() } else { format!("shard {shard}") };
        let names = listed(names, names.len());
        return vec![format!("{what} ran more than once, with the same labels: {names}")];
    }
    if pieces[0].suite.shard.is_none() {
        return Vec::new();
    }
    let mut found: Vec<_> = missing(&shards).into_iter().chain(disagreement(&shards)).collect();
    if found.is_empty() {
        let wrong_tests = repeats(&shards).or_else(|| repeated_parameters(&shards));
        found.extend(wrong_tests.or_else(|| miscount(&shards)));
    }
    found
}

/// If shards number a function's parameters differently, some run twice and others never.
fn repeated_parameters(shards: &[(Shard, &Suite)]) -> Option<String> {
    let mut ids = HashMap::new();
    shards.iter().flat_map(|(_, suite)| &suite.tests).find_map(|test| {
        let other = ids.insert(test.parameters.as_ref()?, &test.id).filter(|id| **id != test.id)?;
        Some(format!(
            "{other} and {} ran the same parameters, which come in another order on each shard; \
             sort them, or give them ids",
            test.id
        ))
    })
}

fn missing(shards: &[(Shard, &Suite)]) -> Option<String> {
    let count = shards[0].0.count;
    let present: HashSet<_> = shards.iter().map(|(shard, _)| shard.number).collect();
    let absent = (1..=count).filter(|number| !present.contains(number));
    let absent = absent.map(|number| Shard { count, number });
    match count - present.len() {
        0 => None,
        1 => Some(format!("shard {} is missing", listed(absent, 1))),
        many => Some(format!("shards {} are missing", listed(absent, many))),
    }
}

/// Checks that the shards collected the same tests and divided them in the same way.
fn disagreement(shards: &[(Shard, &Suite)]) -> Option<String> {
    let with = |status| shards.iter().filter(move |(_, suite)| suite.status == status);
    // A shard that started a worker shows that the suite can run, even if it got no tests.
    let has_run = |suite: &Suite| !suite.tests.is_empty() || !suite.workers.is_empty();
    if let (Some((idle, suite)), Some((busy, _))) =
        (with(Status::Skipped).next(), with(Status::Passed).find(|(_, suite)| has_run(suite)))
    {
        let why = suite.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        return Some(format!("shard {idle} skipped it{why}, but shard {busy} ran its share"));
    }
    let splits = || shards.iter().filter_map(|(shard, suite)| Some((suite.split.as_ref()?, shard)));
    let collections =
        group_by_value(splits().map(|(split, shard)| ((split.total, &split.collection), shard)));
    if collections.len() > 1 {
        let groups =
            describe_groups(&collections, |(total, digest)| format!("{total} ({digest:.8})"));
        return Some(format!("the shards collected different tests: {groups}"));
    }
    let assignments = group_by_value(splits().map(|(split, shard)| (&split.assignment, shard)));
    if assignments.len() > 1 {
        let groups = describe_groups(&assignments, |digest| format!("{digest:.8}"));
        return Some(format!(
            "the shards split it differently, as by different histories: {groups}"
        ));
    }
    if let Some(mismatch) = cut_file_mismatch(with(Status::Passed)) {
        return Some(mismatch);
    }
    let (without_split, _) =
        with(Status::Passed).find(|(_, suite)| suite.split.is_none() && !assignments.is_empty())?;
    Some(format!("shard {without_split} does not say how it split the tests"))
}

fn cut_file_mismatch<'a>(shards: impl Iterator<Item = &'a (Shard, &'a Suite)>) -> Option<String> {
    let mut firsts = HashMap::new();
    for (shard, suite) in shards {
        for (file, digest) in suite.split.iter().flat_map(|split| &split.cut_files) {
            let (first, expected) = *firsts.entry(file).or_insert((shard, digest));
            if digest != expected {
                return Some(format!(
                    "shards {first} and {shard} collected different tests in {file}"
                ));
            }
        }
    }
    None
}

fn repeats(shards: &[(Shard, &Suite)]) -> Option<String> {
    // Allocate once: growing a large hash table is the slowest part of a large merge.
    let most = shards.iter().map(|(_, suite)| suite.tests.len()).sum();
    let mut first_shards = HashMap::with_capacity(most);
    let mut repeats = Vec::new();
    for (shard, suite) in shards {
        for test in suite.tests.iter().filter(|test| collection_result_key(test).is_none()) {
            let first_shard = *first_shards.entry((test.call, &test.id)).or_insert(shard);
            // An error outside all tests has the same id on each shard, such as `(teardown)`. So has the
            // failure of a command that all shards run.
            let is_one_test = || !test.is_outside_tests() && (test.is_case() || !test.fails());
            if first_shard != shard && is_one_test() {
                repeats.push(format!("{} ({first_shard} and {shard})", test.id));
            }
        }
    }
    let names = listed(&repeats, repeats.len());
    if repeats.is_empty() { None } else { Some(format!("more than one shard ran {names}")) }
}

/// Checks that the shards' tests add up to the number collected. Applies only if every shard
/// passed, since a shard that failed may have stopped early.
fn miscount(shards: &[(Shard, &Suite)]) -> Option<String> {
    if shards.iter().any(|(_, suite)| suite.status != Status::Passed) {
        return None;
    }
    let listed = shards.iter().map(|(_, suite)| suite.tests.len()).sum();
    let split = shards[0].1.split.as_ref();
    let Some(&Split { total, .. }) = split.filter(|split| !split.coarse) else {
        // A shard that started pytest and passed with no test has a conftest that allows that.
        let is_idle = listed == 0 && shards.iter().all(|(_, suite)| suite.workers.is_empty());
        return if is_idle { Some("no shard ran a test".into()) } else { None };
    };
    // A file that was skipped as a whole may or may not be in `total`, so accept a range.
    let distinct = |(_, suite): &(Shard, &Suite)| {
        let tests = suite.tests.iter().filter(|test| collection_result_key(test).is_none());
        tests.map(|test| &test.id).collect::<HashSet<_>>().len()
    };
    if total == listed || (shards.iter().map(distinct).sum()..listed).contains(&total) {
        return None;
    }
    Some(format!("{total} tests were collected, but the shards report {listed}"))
}
