//! Estimates how long tests and files will take, in microseconds, from their recorded durations.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

/// The estimate for every test if no test has a recorded duration.
const DEFAULT_ESTIMATE: u64 = 1_000_000;
/// Keeps sums from overflowing, whatever is on record.
const LONGEST: Duration = Duration::from_hours(24 * 30);

pub(crate) type Durations = BTreeMap<String, Duration>;

pub(crate) fn micros(duration: Duration) -> u64 {
    u64::try_from(duration.min(LONGEST).as_micros()).unwrap_or_default()
}

pub(crate) fn file_of(id: &str) -> &str {
    id.split_once("::").map_or(id, |(file, _)| file)
}

/// The range that holds the ids of a file's tests, in sorted order.
pub(crate) fn ids_within(file: &str) -> Range<String> {
    // `;` follows `:` in ASCII.
    format!("{file}::")..format!("{file}:;")
}

/// A test with no record counts as the mean of its file, or else of all these tests.
pub(crate) fn of_tests(ids: &[&str], durations: &Durations) -> Vec<u64> {
    let recorded = |id: &str| durations.get(id).copied().map(micros);
    let mut by_file = HashMap::<_, Vec<_>>::new();
    for (id, time) in ids.iter().filter_map(|id| Some((id, recorded(id)?))) {
        by_file.entry(file_of(id)).or_default().push(time);
    }
    let overall = mean(by_file.values().flatten());
    let means: HashMap<_, _> =
        by_file.iter().map(|(&file, own)| (file, mean(own.iter()))).collect();
    let guess = |id| means.get(file_of(id)).copied().unwrap_or(overall);
    ids.iter().map(|id| recorded(id).unwrap_or_else(|| guess(id))).collect()
}

/// For files that have not been collected. A file with no record counts as the mean of the others.
pub(crate) fn of_files(files: &[&str], durations: &Durations) -> Vec<u64> {
    let total = |file: &&str| {
        let own = durations.get(*file).copied().map(micros);
        recorded_in(file, durations).iter().map(|&(_, time)| time).chain(own).reduce(|a, b| a + b)
    };
    let totals: Vec<_> = files.iter().map(total).collect();
    let overall = mean(totals.iter().flatten());
    totals.into_iter().map(|time| time.unwrap_or(overall)).collect()
}

/// The ids and the times of a file's recorded tests.
pub(crate) fn recorded_in<'a>(file: &str, durations: &'a Durations) -> Vec<(&'a str, u64)> {
    durations.range(ids_within(file)).map(|(id, &time)| (id.as_str(), micros(time))).collect()
}

fn mean<'a>(times: impl Iterator<Item = &'a u64> + Clone) -> u64 {
    let count = times.clone().count() as u64;
    times.sum::<u64>().checked_div(count).unwrap_or(DEFAULT_ESTIMATE)
}
