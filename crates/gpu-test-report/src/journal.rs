//! Logs results to disk as they arrive, one JSON line each, so that a killed run can be recovered.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{Error, REPORTS, append_json_line, write_all};
use crate::model::{Cause, Coverage, Gpu, Outcome, Results, Split, Status, Test, Version, Worker};
use crate::stopwatch::{self, Stopwatch};

const NAME: &str = "journal.jsonl";

/// One thing that happened to a suite.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Record {
    /// The suite began this many seconds into the run.
    Began(f64),
    /// These tests are going to run.
    Expected(Vec<String>),
    /// This test is running.
    Started(String),
    /// A test has its final result.
    Finished(Box<Test>),
    /// A worker has ended.
    Worker(Worker),
    /// A problem that does not fail the suite.
    Warning(String),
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
        /// The suite's status.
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
    folder: PathBuf,
    file: File,
    results: Results,
    stopwatch: Option<Stopwatch>,
}

impl Journal {
    /// Starts a journal in `folder` for `results`, which lists the suites that are to run.
    ///
    /// Removes an earlier run's reports, so that they cannot be mistaken for this run's.
    pub fn create(folder: &Path, results: Results) -> Result<Self, Error> {
        let start = || {
            fs::create_dir_all(folder)?;
            for name in REPORTS {
                unless_missing(fs::remove_file(folder.join(name)))?;
            }
            let file = File::create(folder.join(NAME))?;
            append_json_line(&file, &results)?;
            Ok(file)
        };
        let file = start().map_err(Error::of("write results to", folder))?;
        Ok(Self { folder: folder.into(), file, results, stopwatch: None })
    }

    /// Reads what a killed run left in `folder`. Tests with no result are `Unfinished`.
    ///
    /// Returns `None` if there is no journal, as after a run that wrote its reports.
    pub fn recover(folder: &Path) -> Result<Option<Self>, Error> {
        let path = folder.join(NAME);
        let read = || {
            let Some(file) = unless_missing(File::open(&path))? else { return Ok(None) };
            let results = replay(BufReader::new(&file))?;
            Ok(Some(Self { folder: folder.into(), file, results, stopwatch: None }))
        };
        read().map_err(Error::of("read", &path))
    }

    /// Logs the steps that `stopwatch` has timed so far, and every later one.
    pub fn follow(&mut self, stopwatch: &Stopwatch) {
        stopwatch.log_to(self.file.try_clone().ok());
        self.stopwatch = Some(stopwatch.clone());
    }

    /// Adds a record to the suite at this index.
    pub fn record(&mut self, suite: usize, record: Record) {
        // A failed write is not fatal: the reports are made from the results in memory. If the disk
        // stays full, `finish` returns that error.
        let _ = append_json_line(&self.file, &(suite, &record));
        apply(&mut self.results, suite, record);
    }

    /// Sets the run's coverage for [`Journal::finish`]. Coverage is not written to the journal.
    pub fn set_coverage(&mut self, coverage: Coverage) {
        self.results.coverage = Some(coverage);
    }

    /// The results so far.
    pub fn results(&self) -> &Results {
        &self.results
    }

    /// Sets the run's final status, writes the reports and removes the journal.
    pub fn finish(
        mut self,
        status: Status,
        reason: Option<String>,
        duration: f64,
    ) -> Result<Results, Error> {
        if let Some(stopwatch) = &self.stopwatch {
            stopwatch.log_to(None);
            self.results.steps = stopwatch.steps();
        }
        self.results = Results { status, reason, duration, ..self.results };
        write_all(&self.results, &self.folder)?;
        let path = self.folder.join(NAME);
        unless_missing(fs::remove_file(&path)).map_err(Error::of("remove", &path))?;
        Ok(self.results)
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn apply(results: &mut Results, suite: usize, record: Record) {
    let Some(suite) = results.suites.get_mut(suite) else { return };
    match record {
        Record::Expected(_) | Record::Started(_) => {}
        Record::Began(start) => suite.start = start,
        Record::Finished(test) => suite.tests.push(*test),
        Record::Worker(worker) => suite.workers.push(worker),
        Record::Warning(text) => suite.warnings.push(text),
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
        }
    }
}

/// Rebuilds the results from a journal's lines. Tests that were expected but have no result become
/// `Unfinished`.
fn replay(reader: impl BufRead) -> io::Result<Results> {
    let mut lines = reader.split(b'\n');
    let mut results: Results =
        serde_json::from_slice(&lines.next().transpose()?.unwrap_or_default())?;
    let mut expected = Vec::new();
    let mut records = HashMap::<_, TestRecord>::new();
    let mut step_lines = Vec::new();
    for line in lines {
        let line = line?;
        // The writer may have been killed in the middle of a line.
        let Ok((suite, record)) = serde_json::from_slice::<(usize, Record)>(&line) else {
            step_lines.extend(serde_json::from_slice::<stopwatch::StepLine>(&line));
            continue;
        };
        match &record {
            Record::Expected(ids) => expected.extend(ids.iter().map(|id| (suite, id.clone()))),
            Record::Started(id) => records.entry((suite, id.clone())).or_default().running = true,
            Record::Finished(test) => {
                let known = records.entry((suite, test.id.clone())).or_default();
                known.results += 1;
                known.running = false;
                known.call = known.call.max(test.call);
            }
            _ => {}
        }
        apply(&mut results, suite, record);
    }
    let ends =
        results.tests().filter_map(|(suite, test)| Some(suite.start + test.start? + test.duration));
    let latest = ends.fold(0.0, f64::max);
    results.steps.extend(stopwatch::replay(step_lines, latest));
    let mut seen = HashSet::new();
    for key in expected {
        let is_repeat = !seen.insert(key.clone());
        let known = records.entry(key.clone()).or_default();
        if known.results > 0 {
            known.results -= 1;
            continue;
        }
        let was_started = std::mem::take(&mut known.running);
        let mut test = Test::new(key.1, Outcome::Unfinished);
        if is_repeat {
            // The journal does not say which pytest call expected this repeat, only that it came
            // after the other calls that ran this id.
            test.call = Some(known.call.unwrap_or(1) + 1);
            known.call = test.call;
        }
        test.attempts = was_started.into();
        test.last.cause = Some(Cause::Cancelled);
        if was_started {
            test.last.message = Some("the run was killed after this test started".into());
        }
        apply(&mut results, key.0, Record::Finished(test.into()));
    }
    Ok(results)
}

/// What the journal recorded for one test id. A script may run the same id many times.
#[derive(Default)]
struct TestRecord {
    results: usize,
    running: bool,
    call: Option<u32>,
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::model::Suite;

    #[test]
    fn a_killed_run_is_rebuilt_and_leaves_no_older_report() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("results.json"), "from an earlier run").unwrap();
        let mut results = Results::new(Status::Cancelled);
        results.suites.push(Suite::new("unit"));
        let mut journal = Journal::create(folder.path(), results).unwrap();
        journal.record(0, Record::Expected(["a", "b", "c"].map(String::from).into()));
        journal.record(0, Record::Finished(Test::new("a", Outcome::Passed).into()));
        journal.record(0, Record::Started("b".into()));
        journal.file.write_all(br#"[0,{"finished":{"id":"b","outc"#).unwrap();
        drop(journal);
        assert!(!folder.path().join("results.json").exists());

        let journal = Journal::recover(folder.path()).unwrap().unwrap();
        let results = journal.finish(Status::Cancelled, None, 0.0).unwrap();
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

        let journal = Journal::recover(folder.path()).unwrap().unwrap();
        let [checkout, suite] = &journal.results().steps[..] else { panic!("not two steps") };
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

        let journal = Journal::recover(folder.path()).unwrap().unwrap();
        let tests: Vec<_> = journal.results().tests().map(|(_, t)| (t.call, t.outcome)).collect();
        assert_eq!(tests, [(Some(1), Outcome::Passed), (Some(2), Outcome::Unfinished)]);
    }
}
