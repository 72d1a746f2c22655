//! The number of tests with each outcome.

use std::fmt;

use super::{Outcome, Test};

/// How many tests ended in each way. It displays as `2 failed, 40 passed`, or `no tests`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is named after its outcome")]
pub struct Counts {
    /// Tests that passed at the first attempt. Flaky tests are counted separately.
    pub passed: usize,
    pub flaky: usize,
    pub failed: usize,
    pub errors: usize,
    /// Quarantined tests that failed. They are not counted in `failed` or `errors`.
    pub quarantined: usize,
    pub skipped: usize,
    pub xfailed: usize,
    pub xpassed: usize,
    pub unfinished: usize,
    /// How many of the tests above were taken from an earlier run.
    pub reused: usize,
}

impl Counts {
    /// Counts one more test.
    pub fn add(&mut self, test: &Test) {
        self.reused += usize::from(test.reused.is_some());
        *match test.outcome {
            _ if test.flaky => &mut self.flaky,
            outcome if outcome.is_failure() && test.quarantined => &mut self.quarantined,
            Outcome::Passed => &mut self.passed,
            Outcome::Failed => &mut self.failed,
            Outcome::Error => &mut self.errors,
            Outcome::Skipped => &mut self.skipped,
            Outcome::Xfailed => &mut self.xfailed,
            Outcome::Xpassed => &mut self.xpassed,
            Outcome::Unfinished => &mut self.unfinished,
        } += 1;
    }
}

impl<'a> FromIterator<&'a Test> for Counts {
    fn from_iter<I: IntoIterator<Item = &'a Test>>(tests: I) -> Self {
        let mut counts = Self::default();
        tests.into_iter().for_each(|test| counts.add(test));
        counts
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = [
            (self.failed, "failed"),
            (self.errors, if self.errors == 1 { "error" } else { "errors" }),
            (self.unfinished, "unfinished"),
            (self.quarantined, "failed in quarantine"),
            (self.flaky, "flaky"),
            (self.passed, "passed"),
            (self.skipped, "skipped"),
            (self.xfailed, "xfailed"),
            (self.xpassed, "xpassed"),
            (self.reused, "of these reused"),
        ]
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
        if parts.is_empty() { f.write_str("no tests") } else { f.write_str(&parts.join(", ")) }
    }
}
