//! The suites of a results folder that `--only-failed` has yet to see pass.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use gpu_test_report::{Outcome, Results, Status, Suite, Test};

use super::results_dir::{self, KEPT_FAILURES, RESUME};
use super::{NOT_RUN, ResultsFolder};
use crate::base::error;

/// A run's results, less its green suites.
#[derive(Clone)]
pub(crate) struct Failures(pub(crate) Results);

impl Failures {
    /// If that run was itself one of `--only-failed`, this adds the failures that it did not come to.
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut run = results_dir::read_or_recover(folder)?;
        let mut kept = Vec::new();
        if folder.join(RESUME).join(KEPT_FAILURES).exists() {
            kept = results_dir::read_file(&folder.join(RESUME), KEPT_FAILURES)?.suites;
            kept.retain_mut(|before| is_still_red(before, &run));
        }
        let adds_nothing =
            |suite: &Suite| suite.tests.is_empty() && kept.iter().any(|it| is_same(it, suite));
        run.suites.retain(|suite| is_red(suite) && !adds_nothing(suite));
        run.suites.extend(kept);
        Ok(Self(run))
    }

    /// The new run may replace the folder that these came from, and may run only some of them.
    pub(crate) fn keep_in(&self, out: &ResultsFolder) -> error::Result<()> {
        out.write_json(&format!("{RESUME}/{KEPT_FAILURES}"), &self.0)
    }
}

fn is_red(suite: &Suite) -> bool {
    let was_left_out = suite.reason.as_ref().is_some_and(|why| why.starts_with(NOT_RUN));
    !suite.status.is_green() || was_left_out || suite.tests.iter().any(Test::is_red)
}

fn is_same(one: &Suite, other: &Suite) -> bool {
    (&one.name, &one.variant, &one.platform) == (&other.name, &other.variant, &other.platform)
}

/// Also takes out of `before` the failures that have passed in `run`.
fn is_still_red(before: &mut Suite, run: &Results) -> bool {
    let Some(now) = run.suites.iter().find(|suite| is_same(suite, before)) else { return true };
    if now.status == Status::Passed && run.status == Status::Passed {
        return false;
    }
    let passed = now.tests.iter().filter(|it| it.outcome == Outcome::Passed);
    // A killed run does not know which call an unfinished test belongs to.
    let passed: HashSet<_> = passed.flat_map(|it| [(it.call, &it.id), (None, &it.id)]).collect();
    let had_red_tests = before.tests.iter().any(Test::is_red);
    before.tests.retain(|test| !test.is_red() || !passed.contains(&(test.call, &test.id)));
    !had_red_tests || before.tests.iter().any(Test::is_red)
}
