//! The table of results, where attempts are combined, and where retries, flakiness and quarantine
//! are decided. Every final result passes through here, except a reused pass.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use gpu_test_report::{Attempt, Outcome, Status, Test};

use super::quarantine;
use super::stop::Stop;
use crate::protocol::Command;
use crate::{Event, Options, Summary};

const NO_TESTS_HINT: &str = "check the paths and the -k and -m options that select them";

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
    /// The highest number that [`Self::unique_id`] has put after each name.
    latest_numbers: HashMap<String, usize>,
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

    pub(super) fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub(super) fn held(&self) -> usize {
        self.held.len()
    }

    pub(super) fn is_green(&self) -> bool {
        self.failures + self.unfinished + self.held.len() == 0
    }

    /// How a suite ended. `may_pass` means that it had tests, or that its session allows it none.
    pub(super) fn summary(&self, stop: Option<&Stop>, may_pass: bool) -> Summary {
        match stop {
            Some(stop) => stop.summary(self.is_green() && may_pass),
            None if !self.is_green() => Summary::new(Status::Failed, None, None),
            None if may_pass => Summary::new(Status::Passed, None, None),
            None => {
                let reason = "no tests were collected".into();
                let summary =
                    Summary::new(Status::Failed, Some(reason), Some(NO_TESTS_HINT.into()));
                Summary { has_no_tests: true, ..summary }
            }
        }
    }

    /// Whether a test may have another try after this one, which is counted from 0.
    pub(super) fn allows_retry(&self, try_number: u32) -> bool {
        try_number < self.retries
    }

    /// Adds a try to a test's result, and holds that until [`Self::release`]. Returns
    /// [`Event::Retrying`] if the try failed and the test is due another.
    pub(super) fn hold(&mut self, key: Key, mut result: Test, has_try_left: bool) -> Option<Event> {
        // A test alone says nothing of a fixture that it shared with others.
        let may_retry = has_try_left && result.shared_cause.is_none();
        let will_retry = result.outcome.is_failure() && may_retry;
        if let Some(held) = self.held.remove(&key) {
            result = held.followed_by(result);
        }
        let event = if will_retry { Some(Event::Retrying(result.clone().into())) } else { None };
        self.held.insert(key, result);
        event
    }

    pub(super) fn release(&mut self, key: Key) -> Option<Test> {
        self.held.remove(&key)
    }

    /// Makes a result final, with the excuse of the quarantine if that covers it.
    pub(super) fn report<S, R>(&mut self, mut test: Test, file: Option<PathBuf>) -> Command<S, R> {
        quarantine::apply(&self.quarantine, self.retries, &mut test);
        self.report_as_it_is(test, file)
    }

    /// Makes a result final for which the quarantine has been decided, or that none can cover.
    pub(super) fn report_as_it_is<S, R>(
        &mut self,
        mut test: Test,
        file: Option<PathBuf>,
    ) -> Command<S, R> {
        test.flaky = test.outcome == Outcome::Passed && !test.earlier.is_empty();
        test.name_suspects();
        if test.outcome.is_failure() && test.file.is_none() {
            test.last.file.clone_from(&file);
        }
        self.failures += usize::from(test.fails());
        self.unfinished += usize::from(test.outcome == Outcome::Unfinished);
        Command::Report { test: test.into(), file }
    }

    /// Returns `true` the first time for each id.
    pub(super) fn reserve_id(&mut self, id: &str) -> bool {
        self.reserved_ids.insert(id.to_owned())
    }

    /// Reserves `name`, or else the first of `name #2`, `name #3` and so on that is free.
    pub(super) fn unique_id(&mut self, name: &str) -> String {
        let mut id = name.to_owned();
        while !self.reserve_id(&id) {
            let number = self.latest_numbers.entry(name.into()).or_insert(1);
            *number += 1;
            id = format!("{name} #{number}");
        }
        id
    }
}
