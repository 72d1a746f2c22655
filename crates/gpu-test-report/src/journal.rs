//! Logs results to disk as they arrive, one JSON line each, so that a killed run can be recovered.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::{Error, append_json_line, unless_missing};
use crate::model::{
    Cause, Coverage, CoverageNotes, Gpu, Identity, Outcome, Results, Split, Status, Test, Version,
    Voided, WarningCount, Worker,
};
use crate::rerun::RerunLine;
use crate::stopwatch::{self, Stopwatch};
use crate::verdict::{Problem, judge};

const NAME: &str = "journal.jsonl";

/// One thing that happened to a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Record {
    /// The suite began this many seconds into the run.
    Began(f64),
    /// The suite's [`invocation`](crate::Suite::invocation).
    Invocation(String),
    /// How the suite can be run again.
    Repeatable {
        /// The suite's [`arguments`](crate::Suite::arguments).
        arguments: Vec<String>,
        /// The suite's [`hash_seed`](crate::Suite::hash_seed).
        hash_seed: Option<u32>,
        /// The command for the tests that never get a result.
        line: RerunLine,
    },
    /// The suite's [`identity`](crate::Suite::identity).
    Identity(Identity),
    /// The suite's [`packages`](crate::Suite::packages).
    Packages(BTreeMap<String, String>),
    /// The lines of these finished tests are in the suite's saved coverage data.
    Saved(Vec<String>),
    /// More of the suite's [`outside_files`](crate::Suite::outside_files).
    OutsideFiles(BTreeMap<String, String>),
    /// The suite [has a failed session](crate::Suite::has_failed_session).
    SessionFailed,
    /// A GPU has fallen sick.
    Sick {
        /// Its [`visible_as`](Gpu::visible_as).
        gpu: String,
        /// What its check has found.
        fault: String,
    },
    /// These tests are going to run.
    Expected(Vec<String>),
    /// This test is running.
    Started(String),
    /// A test has its final result.
    Finished(Box<Test>),
    /// A worker has ended.
    Worker(Worker),
    /// The [`voided`](Worker::voided) attempt of the worker with this number, which has ended.
    Voided(usize, Voided),
    /// A problem that does not fail the suite.
    Warning(String),
    /// The shard's [`warning_count`](crate::Suite::warning_count).
    #[doc(hidden)]
    WarningCount(WarningCount),
    /// The suite's environment has these versions.
    Versions(Vec<Version>),
    /// The suite can see these GPUs.
    Gpus(Vec<Gpu>),
    /// How the suite's tests were divided among the shards.
    Split(Split),
    /// An entry of [`Split::cut_files`].
    CutFile {
        /// The file's id.
        file: String,
        /// A digest of the tests that this shard collected from the file.
        digest: String,
    },
    /// The suite is over.
    Ended {
        /// The status that the suite claims, which [`judge`] checks.
        status: Status,
        /// The reason for the status, if the tests' outcomes do not explain it.
        reason: Option<String>,
        /// Seconds of wall time.
        duration: f64,
    },
}

/// Gathers results, and logs each to a file from which [`Journal::recover`] can rebuild them.
#[derive(Debug)]
pub struct Journal {
    file: File,
    tally: Tally,
    stopwatch: Option<Stopwatch>,
}

impl Journal {
    /// Starts a journal in `folder` for `results`, which lists the suites that are to run.
    pub fn create(folder: &Path, results: Results) -> Result<Self, Error> {
        let unwritable = || Error::of("write results to", folder);
        fs::create_dir_all(folder).map_err(unwritable())?;
        let file = File::create(folder.join(NAME)).map_err(unwritable())?;
        append_json_line(&file, &results).map_err(unwritable())?;
        Ok(Self { file, tally: Tally::new(results), stopwatch: None })
    }

    /// The results of a run that was killed, from the journal that it left in `folder`.
    ///
    /// Returns `None` if there is no journal, as after a run that wrote its reports.
    pub fn recover(folder: &Path) -> Result<Option<Results>, Error> {
        let path = folder.join(NAME);
        let read = || unless_missing(File::open(&path))?.map(replay).transpose();
        let killed = [Problem::new(Status::Cancelled, "gpu-test was killed")];
        Ok(read().map_err(Error::of("read", &path))?.map(|results| judge(results, &killed)))
    }

    /// Removes the journal from `folder`. Call this once the reports are written.
    pub fn remove(folder: &Path) -> Result<(), Error> {
        let path = folder.join(NAME);
        unless_missing(fs::remove_file(&path)).map(drop).map_err(Error::of("remove", &path))
    }

    /// Logs the steps that `stopwatch` has timed so far, and every later one.
    pub fn follow(&mut self, stopwatch: &Stopwatch) {
        stopwatch.log_to(self.file.try_clone().ok());
        self.stopwatch = Some(stopwatch.clone());
    }

    /// Adds a record to the suite at this index.
    pub fn record(&mut self, suite: usize, record: Record) {
        // A failed write is not fatal: the reports are made from the results in memory. If the disk
        // stays full, writing them fails.
        let _ = append_json_line(&self.file, &(suite, &record));
        self.tally.apply(suite, record);
    }

    /// Sets the run's coverage for [`Journal::close`]. Coverage is not written to the journal.
    pub fn set_coverage(&mut self, coverage: Option<Coverage>, notes: CoverageNotes) {
        self.tally.results.coverage = coverage;
        self.tally.results.coverage_notes = notes;
    }

    /// The results so far, for changes that need not outlast a kill.
    pub fn results_mut(&mut self) -> &mut Results {
        &mut self.tally.results
    }

    /// The results so far.
    pub fn results(&self) -> &Results {
        &self.tally.results
    }

    /// The results to [`judge`]. Each test that was expected and has no result is `Unfinished`.
    pub fn close(self) -> Results {
        let mut results = self.tally.close(None, "gpu-test never got this test's result");
        if let Some(stopwatch) = &self.stopwatch {
            stopwatch.log_to(None);
            results.steps = stopwatch.steps();
        }
        results
    }
}

/// The results so far, and the tests that still owe one.
#[derive(Debug)]
struct Tally {
    results: Results,
    /// The keys are a suite's index and a test's id.
    owed: HashMap<(usize, String), Owed>,
    tests_expected: usize,
    /// The keys are the suites' indices.
    rerun_lines: HashMap<usize, RerunLine>,
}

#[derive(Debug)]
struct Owed {
    /// The test's place among all that were expected.
    position: usize,
    /// A script may run one id many times.
    count: usize,
    is_running: bool,
}

impl Tally {
    fn new(results: Results) -> Self {
        Self { results, owed: HashMap::new(), tests_expected: 0, rerun_lines: HashMap::new() }
    }

    fn apply(&mut self, index: usize, record: Record) {
        let Some(suite) = self.results.suites.get_mut(index) else { return };
        match record {
            Record::Began(start) => suite.start = start,
            Record::Invocation(digest) => suite.invocation = Some(digest),
            Record::Repeatable { arguments, hash_seed, line } => {
                suite.arguments = arguments;
                suite.hash_seed = hash_seed;
                self.rerun_lines.insert(index, line);
            }
            Record::Identity(identity) => suite.identity = Some(identity),
            Record::Packages(packages) => suite.packages = packages,
            Record::OutsideFiles(digests) => suite.outside_files.extend(digests),
            Record::SessionFailed => suite.has_failed_session = true,
            Record::Saved(ids) => {
                let ids: HashSet<_> = ids.into_iter().collect();
                for test in suite.tests.iter_mut().filter(|it| it.unsaved && ids.contains(&it.id)) {
                    test.last.unsaved = false;
                }
            }
            Record::Sick { gpu, fault } => {
                let found = suite.gpus.iter_mut().find(|it| it.visible_as.as_ref() == Some(&gpu));
                if let Some(sick) = found {
                    sick.fault = Some(fault);
                }
            }
            Record::Expected(ids) => {
                for id in ids {
                    let first = Owed { position: self.tests_expected, count: 0, is_running: false };
                    self.owed.entry((index, id)).or_insert(first).count += 1;
                    self.tests_expected += 1;
                }
            }
            Record::Started(id) => {
                self.owed.entry((index, id)).and_modify(|owed| owed.is_running = true);
            }
            Record::Finished(test) => {
                let key = (index, test.id.clone());
                if let Some(owed) = self.owed.remove(&key).filter(|owed| owed.count > 1) {
                    let rest = Owed { count: owed.count - 1, is_running: false, ..owed };
                    self.owed.insert(key, rest);
                }
                suite.tests.push(*test);
            }
            Record::Worker(worker) => suite.workers.push(worker),
            Record::Voided(number, attempt) => {
                if let Some(worker) = suite.workers.iter_mut().rfind(|it| it.number == number) {
                    worker.voided = Some(attempt);
                }
            }
            Record::Warning(text) => suite.warnings.push(text),
            Record::WarningCount(count) => suite.warning_count = Some(count),
            Record::Versions(versions) => suite.versions = versions,
            Record::Gpus(gpus) => suite.gpus = gpus,
            Record::Split(split) => suite.split = Some(split),
            Record::CutFile { file, digest } => {
                suite.split.get_or_insert_default().cut_files.insert(file, digest);
            }
            Record::Ended { status, reason, duration } => {
                suite.status = status;
                suite.reason = reason;
                suite.duration = duration;
                if status == Status::Passed && suite.shard.is_none() {
                    suite.arguments.clear();
                }
            }
        }
    }

    /// Makes each result that is still owed `Unfinished`. `message` is for a test that was running.
    fn close(self, cause: Option<Cause>, message: &str) -> Results {
        let Self { mut results, owed, rerun_lines, .. } = self;
        let mut latest_calls = HashMap::new();
        for (index, suite) in results.suites.iter().enumerate().filter(|_| !owed.is_empty()) {
            for test in &suite.tests {
                let latest = latest_calls.entry((index, test.id.clone())).or_insert(1);
                *latest = test.call.unwrap_or(1).max(*latest);
            }
        }
        let mut owed: Vec<_> = owed.into_iter().collect();
        owed.sort_unstable_by_key(|(_, owed)| owed.position);
        for (key, Owed { count, is_running, .. }) in owed {
            let latest_call = latest_calls.get(&key).copied().unwrap_or(0);
            for (call, nth) in (latest_call + 1..).zip(0..count) {
                let mut test = Test::new(&key.1, Outcome::Unfinished);
                // The journal does not say which pytest call expected a repeated id, only that it came
                // after the other calls that ran it.
                test.call = Some(call).filter(|&call| call > 1);
                test.last.cause = cause;
                if is_running && nth == 0 {
                    test.last.message = Some(message.into());
                } else {
                    test.attempts = 0;
                }
                if let Some(line) = rerun_lines.get(&key.0) {
                    line.add_to(&mut test);
                }
                results.suites[key.0].tests.push(test);
            }
        }
        for suite in &mut results.suites {
            suite.expected = Some(suite.tests.len());
        }
        results
    }
}

/// Rebuilds the results from a journal's lines.
fn replay(file: File) -> io::Result<Results> {
    let mut lines = BufReader::new(file).split(b'\n');
    let first = lines.next().transpose()?.unwrap_or_default();
    let mut tally = Tally::new(serde_json::from_slice(&first)?);
    let mut step_lines = Vec::new();
    for line in lines {
        let line = line?;
        match serde_json::from_slice::<(usize, Record)>(&line) {
            Ok((suite, record)) => tally.apply(suite, record),
            // A line that is no step either was cut short as its writer was killed.
            Err(_) => step_lines.extend(serde_json::from_slice::<stopwatch::StepLine>(&line)),
        }
    }
    let mut results =
        tally.close(Some(Cause::Cancelled), "the run was killed after this test started");
    let ends =
        results.tests().filter_map(|(suite, test)| Some(suite.start + test.start? + test.duration));
    let latest = ends.fold(0.0, f64::max);
    results.steps.extend(stopwatch::replay(step_lines, latest));
    results.duration =
        results.steps.iter().map(|step| step.start + step.duration).fold(0.0, f64::max);
    Ok(results)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::model::Suite;

    #[test]
    fn a_killed_run_is_rebuilt() {
        let folder = tempfile::tempdir().unwrap();
        let mut results = Results::new(Status::Cancelled);
        results.suites.push(Suite::new("unit"));
        let mut journal = Journal::create(folder.path(), results).unwrap();
        journal.record(0, Record::Expected(["a", "b", "c"].map(String::from).into()));
        journal.record(0, Record::Finished(Test::new("a", Outcome::Passed).into()));
        journal.record(0, Record::Started("b".into()));
        journal.file.write_all(br#"[0,{"finished":{"id":"b","outc"#).unwrap();
        drop(journal);

        let results = Journal::recover(folder.path()).unwrap().unwrap();
        let tests: Vec<_> =
            results.tests().map(|(_, t)| (&t.id[..], t.outcome, t.attempts)).collect();
        assert_eq!(
            tests,
            [
                ("a", Outcome::Passed, 1),
                ("b", Outcome::Unfinished, 1),
                ("c", Outcome::Unfinished, 0)
            ]
        );
        Journal::remove(folder.path()).unwrap();
        assert!(Journal::recover(folder.path()).unwrap().is_none());
    }

    #[test]
    fn a_killed_run_keeps_its_steps_and_the_one_under_way() {
        let folder = tempfile::tempdir().unwrap();
        let stopwatch = Stopwatch::new(std::time::Instant::now());
        drop(stopwatch.time("Checkout"));
        let mut results = Results::new(Status::Cancelled);
        results.suites.push(Suite::new("unit"));
        let mut journal = Journal::create(folder.path(), results).unwrap();
        journal.follow(&stopwatch);
        let _under_way = stopwatch.time("Suite unit");
        let mut test = Test::new("a", Outcome::Passed);
        test.last.start = Some(20.0);
        test.last.duration = 3.0;
        journal.record(0, Record::Began(100.0));
        journal.record(0, Record::Finished(test.into()));

        let results = Journal::recover(folder.path()).unwrap().unwrap();
        let [checkout, suite] = &results.steps[..] else { panic!("not two steps") };
        assert_eq!([&checkout.name, &suite.name], ["Checkout", "Suite unit"]);
        assert!(checkout.start + checkout.duration <= suite.start + 1e-5);
        assert!((suite.start + suite.duration - 123.0).abs() < 1e-5);
    }

    #[test]
    fn a_result_from_one_call_does_not_stand_in_for_another() {
        let folder = tempfile::tempdir().unwrap();
        let mut results = Results::new(Status::Cancelled);
        results.suites.push(Suite::new("qa"));
        let mut journal = Journal::create(folder.path(), results).unwrap();
        let first = Test { call: Some(1), ..Test::new("a", Outcome::Passed) };
        journal.record(0, Record::Expected(vec!["a".into()]));
        journal.record(0, Record::Finished(first.into()));
        journal.record(0, Record::Expected(vec!["a".into()]));

        let results = Journal::recover(folder.path()).unwrap().unwrap();
        let tests: Vec<_> = results.tests().map(|(_, t)| (t.call, t.outcome)).collect();
        assert_eq!(tests, [(Some(1), Outcome::Passed), (Some(2), Outcome::Unfinished)]);
    }
}
