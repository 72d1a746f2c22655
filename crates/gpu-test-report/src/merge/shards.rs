//! Makes one suite of its shards, and finds whatever shows that a test did not run exactly once.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::{by_value, listed, sides};
use crate::{Attempt, Outcome, Split, Status, Suite, Test};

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
    /// An unsharded suite is its own only shard. The error is the text that is no shard.
    pub(super) fn of(suite: &Suite) -> Result<Self, &str> {
        let text = suite.shard.as_deref().unwrap_or("1/1");
        let parse = || {
            let (number, count) = text.split_once('/')?;
            let (number, count) = (number.parse().ok()?, count.parse().ok()?);
            (1..=count).contains(&number).then_some(Self { count, number })
        };
        parse().ok_or(text)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}

/// `pieces` is not empty.
pub(super) fn join(mut pieces: Vec<Piece>, mismatches: &mut Vec<String>) -> Suite {
    pieces.sort_by_key(|piece| Shard::of(&piece.suite).ok());
    let found = check(&pieces);
    let mut suites = pieces.into_iter().map(|piece| piece.suite);
    let mut whole = suites.next().expect("a suite has a piece");
    let mut files: HashSet<_> = whole.tests.iter().filter_map(of_collection).collect();
    let mut next_worker = workers_in(&mut whole);
    for mut suite in suites {
        let offset = next_worker;
        next_worker = offset.saturating_add(workers_in(&mut suite));
        for number in worker_numbers(&mut suite) {
            *number = number.saturating_add(offset);
        }
        suite.tests.retain(|test| of_collection(test).is_none_or(|file| files.insert(file)));
        absorb(&mut whole, suite);
    }
    let mut warnings = HashSet::new();
    whole.warnings.retain(|warning| warnings.insert(warning.clone()));
    (whole.shard, whole.split) = (None, None);
    if !found.is_empty() {
        (whole.status, whole.reason) = (Status::Failed, Some(found.join("; ")));
    }
    mismatches
        .extend(found.iter().map(|mismatch| format!("suite `{}`: {mismatch}", whole.title())));
    whole
}

pub(super) fn attempts(tests: &mut [Test]) -> impl Iterator<Item = &mut Attempt> {
    tests.iter_mut().flat_map(|test| test.earlier.iter_mut().chain([&mut test.last]))
}

/// Every mention of a worker. One that was killed with its run is named only by its tests.
fn worker_numbers(suite: &mut Suite) -> impl Iterator<Item = &mut usize> {
    let of_tests = attempts(&mut suite.tests).filter_map(|attempt| attempt.worker.as_mut());
    suite.workers.iter_mut().map(|worker| &mut worker.number).chain(of_tests)
}

fn workers_in(suite: &mut Suite) -> usize {
    worker_numbers(suite).map(|number| number.saturating_add(1)).max().unwrap_or(0)
}

/// A file that was skipped or could not be collected, which every shard may have met.
fn of_collection(test: &Test) -> Option<(String, Option<String>)> {
    let is_file = matches!(test.outcome, Outcome::Error | Outcome::Skipped)
        && test.call.is_none()
        && !test.id.contains("::");
    is_file.then(|| (test.id.clone(), test.message.clone().filter(|_| test.fails())))
}

fn absorb(whole: &mut Suite, mut shard: Suite) {
    let gravity = |suite: &Suite| match suite.status {
        // A shard that got nothing of a suite passes, even where the suite cannot run.
        Status::Passed if suite.tests.is_empty() => 0,
        Status::Skipped => 1,
        Status::Passed => 2,
        Status::Cancelled => 3,
        Status::Failed => 4,
        Status::Error => 5,
    };
    if gravity(&shard) > gravity(whole) {
        (whole.status, whole.reason) = (shard.status, shard.reason);
    }
    if whole.versions.is_empty() {
        whole.versions = shard.versions;
    }
    if whole.gpus.is_empty() {
        whole.gpus = shard.gpus;
    }
    whole.duration += shard.duration;
    whole.warnings.append(&mut shard.warnings);
    whole.workers.append(&mut shard.workers);
    whole.tests.append(&mut shard.tests);
}

/// Says no more once a mismatch explains those that would follow from it.
fn check(pieces: &[Piece]) -> Vec<String> {
    let mut shards = Vec::new();
    for Piece { source, suite } in pieces {
        match Shard::of(suite) {
            Ok(shard) => shards.push((shard, suite)),
            Err(text) => return vec![format!("`{text}` in {source} is not a shard")],
        }
    }
    let sources = || shards.iter().zip(pieces).map(|((shard, _), piece)| (*shard, &piece.source));
    let counts = by_value(sources().map(|(shard, source)| (shard.count, source)));
    if counts.len() > 1 {
        let sides = sides(&counts, usize::to_string);
        return vec![format!("its parts have different numbers of shards: {sides}")];
    }
    if let Some((shard, names)) = by_value(sources()).iter().find(|(_, names)| names.len() > 1) {
        let what = if shard.count == 1 { "it".into() } else { format!("shard {shard}") };
        let names = listed(names, names.len());
        return vec![format!("{what} ran more than once, with the same labels: {names}")];
    }
    if pieces[0].suite.shard.is_none() {
        return Vec::new();
    }
    let mut found: Vec<_> = missing(&shards).into_iter().chain(disagreement(&shards)).collect();
    if found.is_empty() {
        found.extend(repeats(&shards).or_else(|| miscount(&shards)));
    }
    found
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

fn disagreement(shards: &[(Shard, &Suite)]) -> Option<String> {
    let with = |status| shards.iter().filter(move |(_, suite)| suite.status == status);
    // One that collected and got no test still shows that the suite can run.
    let has_run = |suite: &Suite| !suite.tests.is_empty() || !suite.workers.is_empty();
    if let (Some((idle, suite)), Some((busy, _))) =
        (with(Status::Skipped).next(), with(Status::Passed).find(|(_, it)| has_run(it)))
    {
        let why = suite.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
        return Some(format!("shard {idle} skipped it{why}, but shard {busy} ran its share"));
    }
    let splits = || shards.iter().filter_map(|(shard, suite)| Some((suite.split.as_ref()?, shard)));
    let collections = by_value(splits().map(|(it, shard)| ((it.total, &it.collection), shard)));
    if collections.len() > 1 {
        let sides = sides(&collections, |(total, digest)| format!("{total} ({digest:.8})"));
        return Some(format!("the shards collected different tests: {sides}"));
    }
    let assignments = by_value(splits().map(|(it, shard)| (&it.assignment, shard)));
    if assignments.len() > 1 {
        let sides = sides(&assignments, |digest| format!("{digest:.8}"));
        return Some(format!(
            "the shards split it differently, as by different histories: {sides}"
        ));
    }
    if let Some(mismatch) = cut_differently(with(Status::Passed)) {
        return Some(mismatch);
    }
    let (silent, _) =
        with(Status::Passed).find(|(_, suite)| suite.split.is_none() && !assignments.is_empty())?;
    Some(format!("shard {silent} does not say how it split the tests"))
}

fn cut_differently<'a>(shards: impl Iterator<Item = &'a (Shard, &'a Suite)>) -> Option<String> {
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
    // Growing a table that has left the processor's cache is the dearest part of a large merge.
    let most = shards.iter().map(|(_, suite)| suite.tests.len()).sum();
    let (mut homes, mut repeats) = (HashMap::with_capacity(most), Vec::new());
    for (shard, suite) in shards {
        for test in suite.tests.iter().filter(|test| of_collection(test).is_none()) {
            let home = *homes.entry((test.call, &test.id)).or_insert(shard);
            // A fault outside all tests has the same name on each shard, such as `(teardown)`.
            if home != shard && !test.id.starts_with('(') {
                repeats.push(format!("{} ({home} and {shard})", test.id));
            }
        }
    }
    let count = repeats.len();
    (count > 0).then(|| format!("more than one shard ran {}", listed(repeats, count)))
}

/// Only shards that passed are sure to have reported all of their share.
fn miscount(shards: &[(Shard, &Suite)]) -> Option<String> {
    if shards.iter().any(|(_, suite)| suite.status != Status::Passed) {
        return None;
    }
    let listed = shards.iter().map(|(_, suite)| suite.tests.len()).sum();
    let split = shards[0].1.split.as_ref();
    let Some(&Split { total, .. }) = split.filter(|split| !split.coarse) else {
        return (listed == 0).then(|| "no shard ran a test".into());
    };
    // A file that was skipped as a whole need not be among those that were counted.
    let distinct = |(_, suite): &(Shard, &Suite)| {
        let tests = suite.tests.iter().filter(|test| of_collection(test).is_none());
        tests.map(|test| &test.id).collect::<HashSet<_>>().len()
    };
    let adds_up = (shards.iter().map(distinct).sum()..=listed).contains(&total);
    (!adds_up).then(|| format!("{total} tests were collected, but the shards report {listed}"))
}
