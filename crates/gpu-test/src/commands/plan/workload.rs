//! How much there is of a suite to divide, as far as that can be told without running it.

use std::collections::HashMap;

use crate::base::paths::file_of;
use crate::settings::{PlannedSuite, SuiteKind};
use crate::store::{History, SuiteHistory};

pub(super) struct Workload {
    /// The number of commands and script files, which is the most shards that can have work. `None`
    /// if the suite has tests to divide, or files that cannot be counted here.
    pub(super) units: Option<usize>,
    /// `None` if the history has no variant of the suite.
    pub(super) times: Option<Times>,
}

/// A suite's times, from the history.
#[derive(Default)]
pub(super) struct Times {
    /// The seconds that every shard spends before its first test.
    pub(super) overhead: f64,
    /// The seconds that the shards divide among them.
    pub(super) work: f64,
    /// The seconds of each piece of work that goes whole to one shard, from the longest.
    pub(super) indivisible: Vec<f64>,
}

impl Workload {
    pub(super) fn of(suite: &PlannedSuite, history: &History) -> Self {
        let mut units = Some(0);
        let mut times = Times::default();
        let mut recorded = 0_u32;
        for variant in &suite.variants {
            let history =
                history.suite((suite.platform.as_deref(), &suite.name, variant.label.as_deref()));
            let recorded_files =
                || history.map(|history| times_by_file(history).len()).filter(|&count| count > 0);
            let own_units = match variant.kind {
                SuiteKind::Pytest | SuiteKind::DividedCommand => None,
                SuiteKind::Scripts => variant.script_files.or_else(recorded_files),
                SuiteKind::Command => Some(1),
            };
            units = units.zip(own_units).map(|(earlier, own)| earlier + own);
            if let Some(history) = history.filter(|history| history.work() > 0.0) {
                recorded += 1;
                times.overhead = times.overhead.max(history.overhead());
                times.work += history.work();
                times.indivisible.extend(indivisible_times(variant.kind, history));
            }
        }
        if recorded == 0 {
            return Self { units, times: None };
        }
        // A variant with no history is taken to last as long as the others do on average.
        let mean = times.work / f64::from(recorded);
        times.work += suite.variants.iter().skip(recorded as usize).map(|_| mean).sum::<f64>();
        times.indivisible.sort_by(|a, b| b.total_cmp(a));
        Self { units, times: Some(times) }
    }
}

fn indivisible_times(kind: SuiteKind, history: &SuiteHistory) -> Vec<f64> {
    match kind {
        SuiteKind::Pytest | SuiteKind::DividedCommand => {
            let longest_test = history.durations().map(|(_, time)| time).fold(0.0, f64::max);
            vec![longest_test.min(history.work())]
        }
        SuiteKind::Scripts => times_by_file(history).into_values().collect(),
        SuiteKind::Command => vec![history.work()],
    }
}

fn times_by_file(history: &SuiteHistory) -> HashMap<&str, f64> {
    let mut files = HashMap::new();
    for (id, time) in history.durations() {
        *files.entry(file_of(id)).or_default() += time;
    }
    files
}
