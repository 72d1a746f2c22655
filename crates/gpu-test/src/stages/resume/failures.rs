//! Carries an earlier run's failures into the results of the run that resumes it.

use indexmap::IndexMap;

use gpu_test_report::{Outcome, Suite, Test, selector};

/// The failures whose tests have no new result yet, by call and id.
#[derive(Default)]
pub(crate) struct EarlierFailures(IndexMap<(Option<u32>, String), Test>);

impl EarlierFailures {
    /// A session's failure belongs to no test, and is redeemed by running all of them again.
    pub(crate) fn of(suite: &Suite) -> Self {
        let has_failed = |test: &&Test| test.fails() || (test.flaky && test.reused.is_none());
        let failed = suite.tests.iter().filter(has_failed);
        let of_tests = failed.filter(|test| selector(test, false).is_some());
        Self(of_tests.map(|test| ((test.call, test.id.clone()), test.clone())).collect())
    }

    /// Makes `test` a further attempt, if it has failed before. A pass is then flaky, since the cause
    /// may be a test that was left out this time, and a skip leaves the failure standing.
    pub(crate) fn add_to(&mut self, test: &mut Test) {
        if self.0.is_empty() {
            return;
        }
        let Some(before) = self.0.shift_remove(&(test.call, test.id.clone())) else { return };
        let needed_all_gpus = test.needed_all_gpus;
        let skip =
            (test.outcome == Outcome::Skipped).then(|| test.message.clone().unwrap_or_default());
        *test = before.followed_by(std::mem::take(test));
        test.flaky = test.outcome == Outcome::Passed;
        test.needed_all_gpus = needed_all_gpus;
        if let Some(reason) = skip.filter(|_| test.fails()) {
            note_skip(test, &reason);
        }
    }

    /// Takes the failures that stand because `result` is the skip of their whole file or class.
    pub(crate) fn hidden_by(&mut self, result: &Test) -> Vec<Test> {
        if result.outcome != Outcome::Skipped {
            return Vec::new();
        }
        let is_within = |test: &Test| {
            let rest = test.id.strip_prefix(&result.id);
            test.fails()
                && test.call == result.call
                && rest.is_some_and(|it| it.starts_with([':', '/']))
        };
        let mut hidden: Vec<_> =
            self.0.extract_if(.., |_, it| is_within(it)).map(|(_, it)| it).collect();
        for test in &mut hidden {
            note_skip(test, result.message.as_deref().unwrap_or_default());
        }
        hidden
    }
}

fn note_skip(test: &mut Test, reason: &str) {
    let details = test.traceback.as_ref().or(test.message.as_ref()).cloned().unwrap_or_default();
    test.last.traceback = Some(format!(
        "{details}\n\nThis failure is from the earlier run. Only a pass redeems it, and this run has \
         skipped the test: {reason}"
    ));
}
