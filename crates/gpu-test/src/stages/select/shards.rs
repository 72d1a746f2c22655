//! Assigns a run's suites to the shards.
//!
//! A command or a script file cannot be divided, so those are assigned first, from the longest. The
//! pytest suites then fill the gaps. Every shard has to reach the same assignment by itself, so that
//! depends on the configuration and the history alone, and not on what this machine skips.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use gpu_test_report::Split;
use gpu_test_runner::{Options, Shard, Work};

use super::SelectedSuite;
use crate::base::paths::{file_of, with_slashes};
use crate::settings::SuiteKind;
use crate::store::SuiteHistory;

/// The time that is assumed for each command and script file if none of them has a recorded time.
const DEFAULT_TIME: Duration = Duration::from_mins(1);

/// This shard's part of one suite.
pub(crate) enum ShardShare {
    /// The runner divides the tests once it has collected them, going by `durations`.
    Tests { shard: Shard, durations: BTreeMap<String, Duration> },
    /// `owners` has the number of the shard that runs each script file.
    Files { shard: Shard, owners: BTreeMap<String, usize> },
    /// The shard with the number `owner` runs all of the suite.
    Whole { shard: Shard, title: String, owner: usize },
}

impl ShardShare {
    /// How the suite was divided, for `merge` to compare, and this shard's part in words. Returns
    /// `None` where the runner does the dividing.
    pub(crate) fn division(&self) -> Option<(Split, String)> {
        let (mut split, description) = match self {
            Self::Tests { .. } => return None,
            Self::Files { shard, owners } => {
                let own = owners.values().filter(|&&owner| owner == shard.number()).count();
                let split = Split::of(owners.iter().map(|(file, &owner)| (file.as_str(), owner)));
                (split, format!("shard {shard} has {own} of {} files", owners.len()))
            }
            Self::Whole { shard, title, owner } => (
                Split::of([(title.as_str(), *owner)]),
                format!("it goes whole to shard {owner}/{}", shard.count()),
            ),
        };
        split.coarse = true;
        Some((split, description))
    }

    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Tests { .. } => false,
            Self::Files { shard, owners } => owners.values().all(|&owner| owner != shard.number()),
            Self::Whole { shard, owner, .. } => *owner != shard.number(),
        }
    }

    /// Narrows `options` to this part, and returns whether that leaves anything to run.
    pub(super) fn apply(&self, options: &mut Options) -> bool {
        match (self, &mut options.work) {
            (Self::Tests { shard, durations }, _) => {
                options.shard = Some(shard.clone());
                options.durations.clone_from(durations);
                true
            }
            (Self::Files { shard, owners }, Work::Scripts(files)) => {
                // A file that set-up created has no owner. It goes to the owner of another file,
                // since that shard is sure to run the set-up.
                let owner = |file| owners.get(&file).or(owners.values().next());
                files.retain(|file| owner(with_slashes(file)) == Some(&shard.number()));
                !files.is_empty()
            }
            _ => !self.is_empty(),
        }
    }
}

/// Sets the `share` of each suite.
pub(super) fn assign(shard: &Shard, suites: &mut [SelectedSuite<'_>]) {
    let mut units = Vec::new();
    for suite in &*suites {
        let own = indivisible_units(suite).into_iter();
        units.extend(own.map(|(name, time)| (suite.index, name, time)));
    }
    let recorded: Vec<_> = units.iter().filter_map(|&(.., time)| time).collect();
    let mean = divide(recorded.iter().sum(), recorded.len());
    let assumed = mean.unwrap_or(DEFAULT_TIME);
    let estimate = |time: Option<Duration>| time.unwrap_or(assumed).max(Duration::from_millis(1));
    units.sort_by_key(|(index, name, time)| (Reverse(estimate(*time)), *index, name.clone()));

    let mut turn = units.len();
    let mut loads = vec![Duration::ZERO; shard.count()];
    let mut owners = vec![BTreeMap::new(); suites.len()];
    for (index, name, time) in units {
        let lightest = (0..loads.len()).min_by_key(|&shard| loads[shard]).unwrap_or_default();
        loads[lightest] += estimate(time);
        owners[index].insert(name, lightest + 1);
    }
    // Loads that are all guesses cannot be weighed against the recorded times of tests.
    if mean.is_none() {
        loads.fill(Duration::ZERO);
    }

    let last_index = suites.len() - 1;
    for (suite, owners) in suites.iter_mut().zip(owners) {
        let shard = shard.clone();
        suite.share = Some(if script_files(suite).is_some() {
            ShardShare::Files { shard, owners }
        } else if let Some((title, owner)) = owners.into_iter().next() {
            ShardShare::Whole { shard, title, owner }
        } else if suite.history.is_none() {
            let tie_breakers = tie_breakers(shard.count(), turn);
            turn += 1;
            ShardShare::Tests { shard: shard.beside(&tie_breakers), durations: BTreeMap::new() }
        } else {
            let shard = shard.beside(&loads);
            let durations = wall_times(suite, 4.0);
            if suite.index < last_index {
                loads = shard.forecast(&durations);
            }
            ShardShare::Tests { shard, durations }
        });
    }
}

/// The files of a `script` suite, or `None` if it has none before set-up.
fn script_files<'a>(suite: &SelectedSuite<'a>) -> Option<&'a [PathBuf]> {
    match &suite.spec.before_setup.runner.work {
        Work::Scripts(files) if !files.is_empty() => Some(files),
        _ => None,
    }
}

/// The names of the parts that each go whole to one shard, with their recorded wall times.
fn indivisible_units(suite: &SelectedSuite<'_>) -> Vec<(String, Option<Duration>)> {
    if matches!(suite.spec.kind, SuiteKind::Pytest | SuiteKind::DividedCommand) {
        return Vec::new();
    }
    let work = suite.history.map(|history| Duration::from_secs_f64(history.work()));
    let Some(files) = script_files(suite) else { return vec![(suite.spec.title.clone(), work)] };
    let mut file_times = HashMap::<_, Duration>::new();
    for (id, time) in wall_times(suite, 1.0) {
        *file_times.entry(with_slashes(file_of(&id))).or_default() += time;
    }
    // The time that no test accounts for went to starting each file's interpreter.
    let unaccounted = work.unwrap_or_default().saturating_sub(file_times.values().sum());
    let start_up = divide(unaccounted, file_times.len()).unwrap_or_default();
    let time_of = |file: &str| Some(*file_times.get(file)? + start_up);
    let names = files.iter().map(with_slashes);
    names.map(|name| (name.clone(), time_of(&name))).collect()
}

/// What each test adds to the suite's wall time. The recorded times are scaled to add up to that,
/// by at most `max_factor`; with several workers they shrink.
fn wall_times(suite: &SelectedSuite<'_>, max_factor: f64) -> BTreeMap<String, Duration> {
    let mut times = suite.durations();
    let work = suite.history.map_or(0.0, SuiteHistory::work);
    let sum: Duration = times.values().sum();
    if work > 0.0 && !sum.is_zero() {
        let factor = (work / sum.as_secs_f64()).clamp(1.0 / 64.0, max_factor);
        for time in times.values_mut() {
            *time = time.mul_f64(factor);
        }
    }
    times
}

/// Tiny loads for a suite with no history, whose tests cannot be weighed against other work. They
/// rotate with `turn`, so that small suites do not all land on the first shard.
fn tie_breakers(shards: usize, turn: usize) -> Vec<Duration> {
    let mut loads: Vec<_> = (0..).map(Duration::from_micros).take(shards).collect();
    loads.rotate_right(turn % shards);
    loads
}

fn divide(time: Duration, parts: usize) -> Option<Duration> {
    time.checked_div(u32::try_from(parts).ok()?)
}
