//! What a red run's results say about one failure, before anything is run again.

use std::collections::HashSet;

use gpu_test_report::{Attempt, Results, Suite, Test};
use indexmap::IndexSet;

use crate::base::error::{Failure, Result};
use crate::base::words::{some_of, suggest, suite_title};

pub(super) struct Evidence<'a> {
    pub(super) suite: &'a Suite,
    pub(super) test: &'a Test,
    /// The first attempt, which is the one that came after other tests.
    pub(super) failure: &'a Attempt,
}

impl<'a> Evidence<'a> {
    /// `name` is an id, or a path that ends with one. `title` names a suite or a variant.
    pub(super) fn find(results: &'a Results, name: &str, title: Option<&str>) -> Result<Self> {
        let name = name.strip_prefix("./").unwrap_or(name);
        let is_in_suite = |suite: &Suite| {
            let own = suite_title(&suite.name, suite.variant.as_deref());
            title.is_none_or(|title| title == suite.name || title == own)
        };
        let red =
            results.tests().filter(|(suite, it)| is_in_suite(suite) && it.failure().is_some());
        let red: Vec<_> = red.filter(|(_, test)| test.id.contains("::")).collect();
        let is_known = results.tests().any(|(_, test)| test.id == name);
        let has_path =
            |id: &str| !is_known && name.strip_suffix(id).is_some_and(|it| it.ends_with('/'));
        if let Some(&(suite, test)) = red.iter().find(|(_, it)| it.id == name || has_path(&it.id)) {
            return Ok(Self { suite, test, failure: test.earlier.first().unwrap_or(test) });
        }

        let ids: Vec<_> = red.iter().map(|(_, test)| test.id.as_str()).collect();
        let hint = match ids.len() {
            0 => "no test failed there; --out names the results folder of a red run".into(),
            _ if !is_known && ids.len() <= 5 => suggest(name, "tests that failed", &ids),
            _ => format!(
                "the tests that failed are {}",
                some_of(&ids.into_iter().map(String::from).collect::<Vec<_>>(), 5, ", ")
            ),
        };
        let problem =
            if is_known { "is no test that failed in that run" } else { "is no test of that run" };
        Err(Failure::usage(format!("`{name}` {problem}")).with_hint(hint))
    }

    /// The tests that ran before it, in their order: in its process, or else `in_any_process`.
    pub(super) fn predecessors(&self, in_any_process: bool) -> Vec<String> {
        let is_before = |attempt: &Attempt| {
            (in_any_process || attempt.worker == self.failure.worker)
                && attempt.start.is_some()
                && attempt.start <= self.failure.start
        };
        // Tests whose results arrive together have one start, and are in the order of the results.
        let mut is_past = false;
        let is_earlier = |test: &&Test| {
            is_past |= std::ptr::eq(*test, self.test);
            !is_past || !test.earlier.is_empty() || test.start < self.failure.start
        };
        let mut before: Vec<_> = self
            .suite
            .tests
            .iter()
            .filter(is_earlier)
            .filter(|it| it.call == self.test.call && it.id != self.test.id && it.id.contains("::"))
            .filter_map(|it| Some((it.attempts().find(|it| is_before(it))?.start?, it.id.clone())))
            .collect();
        before.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut ids: IndexSet<_> = before.into_iter().map(|(_, id)| id).collect();
        ids.extend(self.test.suspects.iter().cloned());
        ids.into_iter().collect()
    }

    /// The suite's other files, which its process may have imported.
    pub(super) fn other_files(&self) -> Vec<String> {
        let own = self.test.id.split("::").next();
        let files = self.suite.tests.iter().filter_map(|it| Some(it.id.split_once("::")?.0));
        let mut files: Vec<_> = files.filter(|file| Some(*file) != own).collect();
        files.sort_unstable();
        files.dedup();
        files.into_iter().map(String::from).collect()
    }

    /// The tests that other workers ran meanwhile on one of its GPUs.
    pub(super) fn neighbours(&self) -> Vec<String> {
        let workers = &self.suite.workers;
        let own = workers.iter().find(|worker| Some(worker.number) == self.failure.worker);
        let Some((own, start)) = own.zip(self.failure.start) else { return Vec::new() };
        let sharing = workers.iter().filter(|it| it.part == own.part && it.number != own.number);
        let sharing = sharing.filter(|worker| worker.gpus.iter().any(|gpu| own.gpus.contains(gpu)));
        let numbers: HashSet<_> = sharing.map(|worker| Some(worker.number)).collect();
        let overlaps = |it: &Attempt| {
            it.start
                .is_some_and(|at| at < start + self.failure.duration && start < at + it.duration)
        };
        let is_neighbour =
            |test: &&Test| test.attempts().any(|it| numbers.contains(&it.worker) && overlaps(it));
        self.suite.tests.iter().filter(is_neighbour).map(|test| test.id.clone()).collect()
    }
}
