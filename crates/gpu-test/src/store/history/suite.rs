//! The history of one suite.

use std::collections::{BTreeMap, HashMap, HashSet};

use gpu_test_report::{Outcome, Recent, Results, Status, Suite, Test};
use serde::{Deserialize, Serialize};

use super::Key;

/// How many of a test's latest outcomes are kept.
const MAX_OUTCOMES: usize = 10;
/// A test that is missing from this many runs in a row is dropped.
const MAX_ABSENCES: u32 = 30;

/// A test that has needed all GPUs is tried with a lease again after this many runs.
const MAX_RUNS_WITH_ALL_GPUS: u32 = 10;

/// The seconds below which `timeout: auto` gives every test the same limit.
const LONG_PASS: f64 = 60.0;

const PASSED: char = 'p';
const FLAKY: char = 'r';
const FAILED: char = 'f';

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SuiteHistory {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    platform: Option<String>,
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
    /// The start times of the last run's jobs. They keep a run that is merged again from counting twice.
    run: Option<String>,
    /// [`Self::work`], in milliseconds.
    work: u32,
    /// [`Self::overhead`], in milliseconds.
    overhead: u32,
    tests: BTreeMap<String, TestHistory>,
    /// The tests for which a lease had too few GPUs, each with the number of runs since that was found.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    need_all_gpus: BTreeMap<String, u32>,
    /// The milliseconds of the longest pass of each test that has ever taken over [`LONG_PASS`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    longest: BTreeMap<String, u32>,
}

/// A test's milliseconds, its outcomes from the oldest to the newest, and the number of runs since it
/// was last seen. It is a tuple because the file stores it as a short array.
#[derive(Default, Serialize, Deserialize)]
struct TestHistory(u32, String, u32);

/// What one run shows of a test, over all the jobs and pytest calls that ran it.
#[derive(Default)]
struct Observation {
    seconds: f64,
    outcome: Option<char>,
}

impl SuiteHistory {
    pub(super) fn new((platform, name, variant): Key<'_>) -> Self {
        Self {
            platform: platform.map(String::from),
            name: name.into(),
            variant: variant.map(String::from),
            ..Self::default()
        }
    }

    pub(super) fn key(&self) -> Key<'_> {
        (self.platform.as_deref(), &self.name, self.variant.as_deref())
    }

    /// The seconds of wall time that shards divide among them.
    pub(crate) fn work(&self) -> f64 {
        seconds(self.work)
    }

    /// The seconds that every job spends before its first test.
    pub(crate) fn overhead(&self) -> f64 {
        seconds(self.overhead)
    }

    /// The seconds of each test. This includes tests that the last run lacked, since that run may
    /// have been only a selection.
    pub(crate) fn durations(&self) -> impl Iterator<Item = (&str, f64)> {
        self.tests.iter().map(|(id, TestHistory(time, ..))| (id.as_str(), seconds(*time)))
    }

    /// For each test that has passed, the seconds of its longest pass, or [`LONG_PASS`] if that is more.
    pub(crate) fn longest_passes(&self) -> impl Iterator<Item = (&str, f64)> {
        self.tests.iter().filter_map(|(id, TestHistory(time, outcomes, _))| {
            // A history from before `longest` has only the mean.
            let mean = Some(*time).filter(|_| outcomes.contains([PASSED, FLAKY]));
            let longest = self.longest.get(id).copied().max(mean)?;
            Some((id.as_str(), seconds(longest).max(LONG_PASS)))
        })
    }

    /// The tests that failed or were flaky the last time that they ran.
    pub(crate) fn failed_last(&self) -> impl Iterator<Item = &str> {
        let failed =
            |TestHistory(_, outcomes, _): &TestHistory| outcomes.ends_with([FAILED, FLAKY]);
        self.tests.iter().filter(move |(_, test)| failed(test)).map(|(id, _)| id.as_str())
    }

    pub(crate) fn need_all_gpus(&self) -> impl Iterator<Item = &str> {
        self.need_all_gpus.keys().map(String::as_str)
    }

    /// Whether the last recorded run is that of `results`, or shares a job with it.
    pub(super) fn ends_with(&self, results: &Results) -> bool {
        let recorded: HashSet<_> = self.run.iter().flat_map(|run| run.split(' ')).collect();
        start_times(results).iter().any(|start| recorded.contains(start.as_str()))
    }

    /// Sets `test.recent` if the test is flaky or quarantined. `is_recorded` says whether the history
    /// has this run already.
    pub(crate) fn annotate(&self, test: &mut Test, is_recorded: bool) {
        let Some(latest) = outcome(test).filter(|_| test.flaky || test.quarantined) else { return };
        let mut outcomes =
            self.tests.get(&test.id).map(|history| history.1.clone()).unwrap_or_default();
        push_outcome(&mut outcomes, latest, is_recorded);
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let mut recent = Recent::default();
        recent.runs = count(outcomes.chars().count());
        recent.flaky = count(outcomes.matches(FLAKY).count());
        recent.streak =
            count(outcomes.chars().rev().take_while(|&outcome| outcome == PASSED).count());
        test.recent = Some(recent);
    }

    /// Adds a run. `suites` has this suite once for each job of `results` that ran it.
    pub(super) fn record(&mut self, suites: &[&Suite], results: &Results) {
        let is_recorded = self.ends_with(results);
        self.run = Some(start_times(results).join(" ")).filter(|run| !run.is_empty());
        let is_complete = |suite: &&&Suite| {
            let counts = suite.counts();
            matches!(suite.status, Status::Passed | Status::Failed)
                && counts.unfinished + counts.reused == 0
        };
        let times =
            suites.iter().filter(is_complete).map(|suite| work_and_overhead(suite, results));
        let observations = observations(suites);
        // The time of a small selection, as with `-k`, would make the next plan start too few shards.
        let sign = |id| if observations.contains_key(id) { 1.0 } else { -1.0 };
        let ran_most = self.durations().map(|(id, time)| sign(id) * time).sum::<f64>() >= 0.0;
        if let Some((work, overhead)) = times.max().filter(|_| ran_most) {
            self.work = work;
            self.overhead = overhead;
        }

        let tests = suites.iter().flat_map(|suite| &suite.tests);
        for test in
            tests.clone().filter(|it| it.outcome == Outcome::Passed && it.duration > LONG_PASS)
        {
            let longest = self.longest.entry(test.id.clone()).or_default();
            *longest = millis(test.duration).max(*longest);
        }
        for test in tests.filter(|test| test.needed_all_gpus) {
            self.need_all_gpus.entry(test.id.clone()).or_default();
        }
        self.need_all_gpus.retain(|_, runs| {
            *runs = runs.saturating_add((!is_recorded).into());
            *runs < MAX_RUNS_WITH_ALL_GPUS
        });

        self.tests.retain(|id, TestHistory(_, _, absences)| {
            let missed = absences.saturating_add((!is_recorded).into());
            *absences = if observations.contains_key(id.as_str()) { 0 } else { missed };
            *absences < MAX_ABSENCES
        });
        for (id, Observation { seconds, outcome }) in observations {
            if seconds <= 0.0 && outcome.is_none() {
                continue;
            }
            let TestHistory(time, outcomes, _) = self.tests.entry(id.into()).or_default();
            let latest = millis(seconds);
            *time = match outcome {
                _ if outcomes.is_empty() => latest,
                // A failure may come early, or be a hang, so its time says little about the next run.
                Some(FAILED) if outcomes.contains([PASSED, FLAKY]) => *time,
                // Nor may it stay in the mean, from which limits are learned.
                Some(PASSED | FLAKY) if !outcomes.contains([PASSED, FLAKY]) => latest,
                _ => time.midpoint(latest),
            };
            if let Some(outcome) = outcome {
                push_outcome(outcomes, outcome, is_recorded);
            }
        }
        self.longest.retain(|id, _| self.tests.contains_key(id));
    }
}

/// These tell runs apart. Jobs that one script starts often begin in the same millisecond.
fn start_times(results: &Results) -> Vec<String> {
    let of_parts = results.parts.iter().filter_map(|part| part.started);
    let own = results.started.filter(|_| results.parts.is_empty());
    of_parts.chain(own).map(|started| format!("{started:.6}")).collect()
}

/// For each test, the longest time that any job spent on it, and its worst outcome.
fn observations<'a>(suites: &[&'a Suite]) -> HashMap<&'a str, Observation> {
    let severity =
        |outcome: &char| [PASSED, FLAKY, FAILED].iter().position(|known| known == outcome);
    let mut observations = HashMap::<_, Observation>::new();
    for suite in suites {
        let mut times = HashMap::<_, f64>::new();
        for test in &suite.tests {
            let observed = observations.entry(test.id.as_str()).or_default();
            if test.outcome != Outcome::Unfinished {
                let time = times.entry(&test.id).or_default();
                *time += test.duration;
                observed.seconds = observed.seconds.max(*time);
                observed.outcome =
                    observed.outcome.into_iter().chain(outcome(test)).max_by_key(severity);
            }
        }
    }
    observations
}

/// Returns `None` for a skip, which says nothing about whether the test works, and for a reused pass,
/// which must not count twice.
fn outcome(test: &Test) -> Option<char> {
    match test.outcome {
        _ if test.reused.is_some() => None,
        _ if test.flaky => Some(FLAKY),
        Outcome::Passed | Outcome::Xpassed => Some(PASSED),
        outcome if outcome.is_failure() => Some(FAILED),
        _ => None,
    }
}

fn push_outcome(outcomes: &mut String, latest: char, replaces_last: bool) {
    if replaces_last {
        outcomes.pop();
    }
    let excess = (outcomes.chars().count() + 1).saturating_sub(MAX_OUTCOMES);
    *outcomes = outcomes.chars().skip(excess).chain([latest]).collect();
}

/// In milliseconds. The overhead is the time before a job's first suite, plus this suite's start-up.
fn work_and_overhead(suite: &Suite, results: &Results) -> (u32, u32) {
    let worker_starts: HashMap<_, _> =
        suite.workers.iter().map(|worker| (worker.number, worker.start)).collect();
    let waits =
        suite.tests.iter().filter_map(|test| Some(test.start? - worker_starts.get(&test.worker?)?));
    let start_up = waits.reduce(f64::min).unwrap_or_default();
    let parts: HashSet<_> = suite.workers.iter().map(|worker| worker.part).collect();
    let start_ups: f64 = parts.iter().map(|_| start_up).sum();

    let part = suite.workers.first().and_then(|worker| worker.part);
    let starts_in_part = results.suites.iter().flat_map(|suite| {
        let workers = suite.workers.iter().filter(|worker| worker.part == part);
        workers.map(|worker| suite.start + worker.start)
    });
    let set_up = starts_in_part.reduce(f64::min).unwrap_or_default();
    (millis(suite.duration - start_ups), millis(set_up + start_up))
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn millis(seconds: f64) -> u32 {
    (seconds * 1e3).round() as u32
}

fn seconds(millis: u32) -> f64 {
    f64::from(millis) / 1e3
}
