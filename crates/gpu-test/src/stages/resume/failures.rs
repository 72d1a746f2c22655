//! Carries an earlier run's failures into the results of the run that resumes it.

use indexmap::IndexMap;

use gpu_test_report::{Outcome, Suite, Test, selector};

/// The failures whose tests have no new result yet, by call and id.
#[derive(Default)]
pub(crate) struct EarlierFailures(IndexMap<(Option<u32>, String), Test>);

impl EarlierFailures {
    /// A failure of a session or of a shared fixture belongs to no test. It is redeemed by running all of
    /// that session's tests again.
    pub(crate) fn of(suite: &Suite) -> Self {
        let has_failed = |test: &&Test| test.fails() || (test.flaky && test.reused.is_none());
        let failed = suite.tests.iter().filter(has_failed);
        let is_shared = |test: &Test| test.outcome == Outcome::Error && test.shared_cause.is_some();
        let of_tests = failed.filter(|test| {
            (test.is_junit_case || selector(test, false).is_some()) && !is_shared(test)
        });
        Self(of_tests.map(|test| ((test.call, test.id.clone()), test.clone())).collect())
    }

    /// Makes `test` a further attempt, if it has failed before. A pass is then flaky, since the cause
    /// may be a test that was left out this time, and a skip leaves the failure standing.
    /// Returns whether it is such a pass.
    pub(crate) fn add_to(&mut self, test: &mut Test) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let Some(before) = self.0.shift_remove(&(test.call, test.id.clone())) else { return false };
        let needed_all_gpus = test.needed_all_gpus;
        let skip = match test.outcome {
            Outcome::Skipped => {
                Some(format!("test: {}", test.message.as_deref().unwrap_or_default()))
            }
            Outcome::Passed if test.skips_failure_of(&before) => Some("subtest that failed".into()),
            _ => None,
        };
        *test = before.followed_by(std::mem::take(test));
        test.flaky = test.outcome == Outcome::Passed;
        test.needed_all_gpus = needed_all_gpus;
        if let Some(what) = skip.filter(|_| test.fails()) {
            note(test, &format!("has skipped the {what}"));
        }
        test.flaky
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
        let reason = result.message.as_deref().unwrap_or_default();
        for test in &mut hidden {
            note(test, &format!("has skipped the test: {reason}"));
        }
        hidden
    }

    /// Takes the failures that stand because the suite has ended without their tests. The entry of a
    /// file, a class or a command is gone once that is mended.
    pub(crate) fn take_vanished(&mut self) -> Vec<Test> {
        // A class that could not be collected has taken no time.
        let is_of_a_test = |test: &Test| {
            test.fails() && test.is_case() && (test.is_junit_case || test.duration > 0.0)
        };
        let mut vanished: Vec<_> =
            self.0.drain(..).map(|(_, it)| it).filter(is_of_a_test).collect();
        for test in &mut vanished {
            note(test, "has not collected the test");
        }
        vanished
    }
}

/// `what` completes the words "this run".
fn note(test: &mut Test, what: &str) {
    let details = test.traceback.as_ref().or(test.message.as_ref()).cloned().unwrap_or_default();
    test.last.traceback = Some(format!(
        "{details}\n\nThis failure is from the earlier run. Only a pass redeems it, and this run {what}"
    ));
}
