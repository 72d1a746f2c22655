//! `timeout: auto`: generous limits, from how long each test has taken to pass.

use std::collections::HashMap;
use std::time::Duration;

use gpu_test_runner::Options;

use crate::base::paths::file_of;
use crate::store::SuiteHistory;

/// A busy machine has been seen to take seven times as long.
const FACTOR: f64 = 10.0;

/// A test gets the limit of the slowest in its file, since whichever comes first pays for the fixtures
/// that they share. All else gets the suite's largest. With no pass on record, nothing has a limit.
pub(super) fn learn(history: Option<&SuiteHistory>, options: &mut Options) {
    let passes = || history.into_iter().flat_map(SuiteHistory::longest_passes);
    let mut by_file = HashMap::<_, Duration>::new();
    for (id, seconds) in passes() {
        let limit = by_file.entry(file_of(id)).or_default();
        *limit = Duration::from_secs_f64((seconds * FACTOR).ceil()).max(*limit);
    }
    options.timeout = by_file.values().copied().max();
    let limits = passes().map(|(id, _)| (id, by_file[file_of(id)]));
    let shorter = limits.filter(|(_, limit)| Some(*limit) < options.timeout);
    options.test_limits = shorter.map(|(id, limit)| (id.to_owned(), limit)).collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_ten_times_the_longest_pass_in_the_file_and_at_least_ten_minutes() {
        let history = serde_json::json!({
            "name": "unit", "run": null, "work": 0, "overhead": 0,
            "tests": {
                "a.py::quick": [5, "p", 0], "a.py::hung": [9_000_000, "ff", 0],
                "b.py::quick": [5, "p", 0], "b.py::slow": [90_000, "pf", 0],
                "c.py::once_slow": [5, "p", 0],
            },
            "longest": {"c.py::once_slow": 300_000},
        });
        let mut options = Options::new("python", "/p");
        learn(Some(&serde_json::from_value(history).unwrap()), &mut options);

        let limits = options.test_limits.iter().map(|(id, limit)| (id.as_str(), limit.as_secs()));
        assert_eq!(
            limits.collect::<Vec<_>>(),
            [("a.py::quick", 600), ("b.py::quick", 900), ("b.py::slow", 900)]
        );
        assert_eq!(options.timeout, Some(Duration::from_mins(50)));
    }
}
