//! Collects each job's results across its tries, and numbers the calls that they came from.

use std::collections::{HashMap, HashSet};

use gpu_test_report::{Outcome, Test};

use crate::core::results::{Key, ResultTable};
use crate::core::stop::Stop;
use crate::protocol::{Command, Job, JobCommand};
use crate::{Event, Options, Summary, Work};

/// A job's index, and the index of a call within that job. The job's own result has no call.
pub(super) type Origin = (usize, Option<usize>);

#[derive(Default)]
pub(super) struct JobResults {
    pub(super) jobs: Vec<Job>,
    /// The core's commands so far, in order.
    pub(super) commands: Vec<JobCommand>,
    table: ResultTable,
    retries: u32,
    is_shell: bool,
    announced: HashSet<(Origin, String)>,
    /// The results that the table holds, each with its key and the latest try that gave it.
    held: HashMap<(Origin, String), (Key, u32)>,
    next_key: Key,
    call_numbers: HashMap<Origin, u32>,
    reported_ids: HashSet<String>,
}

impl JobResults {
    pub(super) fn new(options: &Options, jobs: Vec<Job>) -> Self {
        let table = ResultTable::new(options);
        let is_shell = matches!(options.work, Work::Shell(_));
        Self { jobs, table, retries: options.retries, is_shell, ..Self::default() }
    }

    pub(super) fn summary(&self, stop: Option<&Stop>, allows_no_tests: bool) -> Summary {
        self.table.summary(stop, allows_no_tests || !self.reported_ids.is_empty())
    }

    /// Emits the ids that no earlier try has announced.
    pub(super) fn announce(&mut self, origin: Origin, mut ids: Vec<String>) {
        self.call_number(origin);
        ids.retain(|id| self.announced.insert((origin, id.clone())));
        if !ids.is_empty() {
            self.commands.push(Command::Emit(Event::Collected(ids)));
        }
    }

    /// Reports a result at once if jobs are never retried, and otherwise holds it.
    pub(super) fn add(&mut self, origin: Origin, result: Test, try_number: u32) {
        if self.retries == 0 {
            return self.report(origin, result);
        }
        self.next_key += 1;
        let held = self.held.entry((origin, result.id.clone()));
        let (key, latest_try) = held.or_insert((self.next_key, 0));
        *latest_try = try_number;
        // A forked call has made its own retries.
        let has_try_left = self.table.allows_retry(try_number) && result.attempts <= 1;
        self.commands.extend(self.table.hold(*key, result, has_try_left).map(Command::Emit));
    }

    /// Reports a job's held results. `green_try` is the job's last try, if something passed in it
    /// and nothing failed.
    pub(super) fn close(&mut self, job: usize, green_try: Option<u32>) {
        let mut held: Vec<_> = self.held.extract_if(|((owner, _), _), _| *owner == job).collect();
        held.sort_unstable_by_key(|&(_, (key, _))| key);
        // If the last try lacks a call, the later ones have moved up, and may pass in a failed one's place.
        let last_try = held.iter().map(|(_, (_, latest_try))| *latest_try).max();
        let is_gone = |(name, (_, latest_try)): &&(_, (Key, u32))| {
            Some(*latest_try) < last_try && self.announced.contains(name)
        };
        let moved: HashSet<_> =
            held.iter().filter(is_gone).map(|((_, id), _)| id.clone()).collect();
        for (name, (key, latest_try)) in held {
            // The failure of a script, or of a file's import, has no result once it is gone.
            if green_try > Some(latest_try) && !self.announced.contains(&name) {
                self.table.hold(key, Test::new(&name.1, Outcome::Passed), false);
            }
            if let Some(mut result) = self.table.release(key) {
                if result.outcome == Outcome::Passed
                    && moved.contains(&name.1)
                    && let Some(failure) = result.earlier.pop()
                {
                    result.last = failure;
                }
                self.report(name.0, result);
            }
        }
    }

    fn report(&mut self, origin @ (job, call): Origin, mut result: Test) {
        let is_repeat = !self.reported_ids.insert(result.id.clone());
        // Outside a shell command, a result names its call only where its id would be ambiguous.
        if is_repeat || (self.is_shell && call.is_some()) {
            result.call = Some(self.call_number(origin));
        }
        if result.failure().is_some() && result.rerun.is_none() {
            result.rerun = Some(self.jobs[job].rerun.clone());
        }
        self.commands.push(self.table.report_as_it_is(result, None));
    }

    /// Numbers the suite's calls from 1, in the order of their first mention.
    pub(super) fn call_number(&mut self, origin: Origin) -> u32 {
        let next = u32::try_from(self.call_numbers.len() + 1).unwrap_or(u32::MAX);
        *self.call_numbers.entry(origin).or_insert(next)
    }
}
