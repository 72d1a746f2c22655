//! The suite's tests and their attempts. Every final result is made here.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use gpu_test_report::{Attempt, Outcome, Test};

use super::Command;
use crate::protocol::progress::Location;
use crate::{Event, Options, quarantine};

pub(super) type TestId = usize;

struct Entry {
    id: String,
    file: usize,
    group: usize,
    /// What its mark asks for.
    gpus: usize,
}

#[derive(Default)]
pub(super) struct Ledger {
    retries: u32,
    quarantine: Vec<String>,
    files: Vec<PathBuf>,
    tests: Vec<Entry>,
    /// The tests that await another attempt: how many we have made, and the failures so far.
    retrying: HashMap<TestId, (u32, Vec<Attempt>)>,
    /// The ids of results that are not tests.
    others: HashSet<String>,
    most_gpus: usize,
    failures: usize,
    unfinished: usize,
}

impl Ledger {
    pub(super) fn new(options: &Options) -> Self {
        Self { retries: options.retries, quarantine: options.quarantine.clone(), ..Self::default() }
    }

    /// Returns the index of the first.
    pub(super) fn add_files(&mut self, files: Vec<PathBuf>) -> usize {
        let first = self.files.len();
        self.files.extend(files);
        first
    }

    pub(super) fn add_test(
        &mut self,
        id: String,
        file: usize,
        group: usize,
        gpus: usize,
    ) -> TestId {
        self.most_gpus = self.most_gpus.max(gpus);
        self.tests.push(Entry { id, file, group, gpus });
        self.tests.len() - 1
    }

    pub(super) fn gpus(&self, test: TestId) -> usize {
        self.tests[test].gpus
    }

    pub(super) fn most_gpus(&self) -> usize {
        self.most_gpus
    }

    pub(super) fn id(&self, test: TestId) -> &str {
        &self.tests[test].id
    }

    pub(super) fn file(&self, test: TestId) -> &Path {
        &self.files[self.tests[test].file]
    }

    pub(super) fn same_file(&self, a: TestId, b: TestId) -> bool {
        self.tests[a].file == self.tests[b].file
    }

    /// Whether two tests of a pool must run on one worker.
    pub(super) fn same_group(&self, a: TestId, b: TestId) -> bool {
        self.tests[a].group == self.tests[b].group
    }

    pub(super) fn failures(&self) -> usize {
        self.failures
    }

    pub(super) fn retrying(&self) -> usize {
        self.retrying.len()
    }

    pub(super) fn is_green(&self) -> bool {
        self.failures + self.unfinished == 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    /// Records an attempt. Unless this returns a [`Command::Report`], the test must run again.
    pub(super) fn attempted(
        &mut self,
        test: TestId,
        last: Attempt,
        by_plugin: Vec<Attempt>,
    ) -> Command {
        let (retried, mut earlier) = self.retrying.remove(&test).unwrap_or_default();
        let counts = retried == 0 || last.outcome == Outcome::Passed || last.outcome.is_failure();
        earlier.extend(by_plugin);
        let mut result = Test::new(self.id(test), last.outcome);
        result.attempts = u32::try_from(earlier.len() + 1).unwrap_or(u32::MAX);
        if last.outcome.is_failure() && retried < self.retries {
            result.last = last.clone();
            earlier.push(last);
            self.retrying.insert(test, (retried + 1, earlier));
            return Command::Tell(Event::Retrying(result.into()));
        }
        // Only a pass redeems a failure: a retry that is skipped or cut short does not.
        result.last = if counts { last } else { earlier.pop().unwrap_or(last) };
        result.flaky = result.outcome == Outcome::Passed && !earlier.is_empty();
        result.earlier = earlier;
        self.report_test(result, Some(self.file(test).into()))
    }

    /// Closes a test that will not be started, or not again.
    pub(super) fn abandon(&mut self, test: TestId, unfinished: Attempt) -> Command {
        let (_, mut earlier) = self.retrying.remove(&test).unwrap_or_default();
        let mut result = Test::new(self.id(test), Outcome::Unfinished);
        result.attempts = u32::try_from(earlier.len()).unwrap_or(u32::MAX);
        result.last = earlier.pop().unwrap_or(unfinished);
        result.earlier = earlier;
        self.report_test(result, Some(self.file(test).into()))
    }

    /// Records a file or class that gave no tests. Each worker finds the same, and the first counts.
    pub(super) fn uncollected(
        &mut self,
        id: String,
        attempt: Attempt,
        place: Option<Location>,
    ) -> Option<Command> {
        self.others
            .insert(id.clone())
            .then(|| self.report_test(other(id, attempt), place.map(|place| place.path)))
    }

    /// Records a fault that belongs to no test, under an id made from `name`.
    pub(super) fn fault(&mut self, name: &str, attempt: Attempt) -> Command {
        let (mut id, mut count) = (name.to_owned(), 1);
        while !self.others.insert(id.clone()) {
            count += 1;
            id = format!("{name} #{count}");
        }
        self.report(other(id, attempt), None)
    }

    /// Records a fault that every worker is likely to have. The first counts.
    pub(super) fn shared_fault(&mut self, name: &str, attempt: Attempt) -> Option<Command> {
        (!self.others.contains(name)).then(|| self.fault(name, attempt))
    }

    fn report_test(&mut self, mut result: Test, file: Option<PathBuf>) -> Command {
        result.quarantined = quarantine::holds(&self.quarantine, &result.id);
        self.report(result, file)
    }

    fn report(&mut self, mut result: Test, file: Option<PathBuf>) -> Command {
        if result.outcome.is_failure() && result.file.is_none() {
            result.last.file.clone_from(&file);
        }
        self.failures += usize::from(result.fails());
        self.unfinished += usize::from(result.outcome == Outcome::Unfinished);
        Command::Report(result.into(), file)
    }
}

fn other(id: String, attempt: Attempt) -> Test {
    let mut result = Test::new(id, attempt.outcome);
    result.attempts = (attempt.outcome != Outcome::Unfinished).into();
    result.last = attempt;
    result
}
