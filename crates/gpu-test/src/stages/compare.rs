//! Compares a run with the base commit and with the last green run. This never changes a verdict.

use gpu_test_report::{Outcome, Results, Test};

use crate::base::differences::package_changes;
use crate::repository::Sources;
use crate::store::History;

const MAX_PACKAGES: usize = 40;

/// Gives each failed attempt its signature.
pub(crate) fn sign_failures(results: &mut Results) {
    let mut sources = Sources::default();
    for test in results.suites.iter_mut().flat_map(|suite| &mut suite.tests) {
        sources.sign(test);
    }
}

/// Whether the base could tell anything. Finding it may take a fetch.
pub(crate) fn needs_base(results: &Results, history: &History) -> bool {
    results.suites.iter().any(|suite| {
        let skipped: Vec<_> = suite.tests.iter().filter(|test| is_skipped(test)).collect();
        let has_failure = suite.tests.iter().any(|test| test.outcome.is_failure());
        history.outcomes.of(suite).iter().any(|(_, read)| {
            has_failure
                || (!skipped.is_empty() && {
                    let recorded = read();
                    skipped.iter().any(|test| recorded.has_passed(test))
                })
        })
    })
}

/// Labels the failed and the skipped tests from the history's record of `base`.
pub(crate) fn label(results: &mut Results, history: &History, base: &str) {
    let is_own_commit = results.commit.as_deref() == Some(base);
    for suite in &mut results.suites {
        let runs = history.outcomes.of(suite);
        let Some((_, read)) = runs.iter().find(|(commit, _)| *commit == base) else { continue };
        // An earlier run of the very same files says nothing of a change.
        if is_own_commit && suite.has_clean_tree {
            continue;
        }
        results.base = Some(base.into());
        let recorded = read();
        for test in &mut suite.tests {
            test.newly_skipped = is_skipped(test) && recorded.has_passed(test);
            if test.outcome.is_failure()
                && let Some((label, message)) = recorded.label(test)
            {
                test.on_base = Some(label);
                test.base_message = message;
            }
        }
    }
}

/// Call this after [`label`].
pub(crate) fn name_changed_packages(results: &mut Results, history: &History) {
    for suite in results.suites.iter_mut().filter(|suite| !suite.packages.is_empty()) {
        let is_red = !suite.status.is_green();
        if (is_red || suite.tests.iter().any(|test| test.newly_skipped))
            && let Some(before) =
                history.outcomes.last_green_packages(suite).filter(|it| !it.is_empty())
        {
            suite.changed_packages = package_changes(&before, &suite.packages);
            suite.changed_packages.truncate(MAX_PACKAGES);
        }
    }
}

fn is_skipped(test: &Test) -> bool {
    test.outcome == Outcome::Skipped
}
