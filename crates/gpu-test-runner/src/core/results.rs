//! The table of results. Every final result passes through here, which is where attempts are
//! combined, and where retries, flakiness and quarantine are decided.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use gpu_test_report::{Attempt, Outcome, Test};

use super::quarantine;
use crate::protocol::Command;
use crate::{Event, Options};

/// The result of one attempt.
pub(super) fn started(id: String, last: Attempt) -> Test {
    let mut result = Test::new(id, last.outcome);
    result.last = last;
    result
}

/// The result of something that never began.
pub(super) fn not_started(id: &str) -> Test {
    let mut result = Test::new(id, Outcome::Unfinished);
    result.attempts = 0;
    result
}

/// A core's own number for a test. An id would not do, since it may occur twice.
pub(super) type Key = usize;

#[derive(Default)]
pub(super) struct ResultTable {
    retries: u32,
    quarantine: Vec<String>,
    /// The results that a later try may still change.
    held: HashMap<Key, Test>,
    /// The ids that [`Self::reserve_id`] has given out.
    reserved_ids: HashSet<String>,
    failures: usize,
    unfinished: usize,
}

impl ResultTable {
    pub(super) fn new(options: &Options) -> Self {
        Self { retries: options.retries, quarantine: options.quarantine.clone(), ..Self::default() }
    }

    /// How many reported results have failed outside the quarantine.
    pub(super) fn failures(&self) -> usize {
        self.failures
    }

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    pub(super) fn is_green(&self) -> bool {
        self.failures + self.unfinished == 0
    }

    /// Adds a try, counted from 0, to a test's result, and holds that until [`Self::release`].
    /// Returns [`Event::Retrying`] if the try failed and the test is due another.
    pub(super) fn hold(&mut self, key: Key, mut result: Test, try_number: u32) -> Option<Event> {
        let will_retry = result.outcome.is_failure() && try_number < self.retries;
        if let Some(held) = self.held.remove(&key) {
            result = combine(held, result);
        }
        let event = if will_retry { Some(Event::Retrying(result.clone().into())) } else { None };
        self.held.insert(key, result);
        event
    }

    pub(super) fn release(&mut self, key: Key) -> Option<Test> {
        self.held.remove(&key)
    }

    /// Makes a result final.
    pub(super) fn report<S, R>(&mut self, mut test: Test, file: Option<PathBuf>) -> Command<S, R> {
        test.flaky = test.outcome == Outcome::Passed && !test.earlier.is_empty();
        test.quarantined = quarantine::holds(&self.quarantine, &test.id);
        if test.outcome.is_failure() && test.file.is_none() {
            test.last.file.clone_from(&file);
        }
        self.failures += usize::from(test.fails());
        self.unfinished += usize::from(test.outcome == Outcome::Unfinished);
        Command::Report { test: test.into(), file }
    }

    /// Returns `true` the first time for each id. Every worker finds the same broken file, and only
    /// one result should say so.
    pub(super) fn reserve_id(&mut self, id: &str) -> bool {
        self.reserved_ids.insert(id.to_owned())
    }

    /// Reports a failure that belongs to no test, and that no quarantine covers.
    pub(super) fn report_fault<S, R>(&mut self, result: Test) -> Command<S, R> {
        self.failures += usize::from(result.fails());
        Command::Report { test: result.into(), file: None }
    }
}

/// Only a pass redeems a failure: a retry that is skipped or cut short does not.
fn combine(mut held: Test, next: Test) -> Test {
    held.attempts += next.attempts;
    let is_skip = next.outcome != Outcome::Passed && !next.outcome.is_failure();
    if next.outcome == Outcome::Unfinished || (is_skip && held.outcome.is_failure()) {
        return held;
    }
    let previous = std::mem::replace(&mut held.last, next.last);
    if previous.outcome.is_failure() {
        held.earlier.push(previous);
    }
    held.earlier.extend(next.earlier);
    held
}
