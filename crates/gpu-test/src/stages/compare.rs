//! Compares a run with the base commit and with the last green run. This never changes a verdict.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use gpu_test_report::{FailureKey, Outcome, Results, Status, Test, without_numbers};

use crate::base::differences::package_changes;
use crate::base::digest;
use crate::repository;
use crate::store::History;

const MAX_PACKAGES: usize = 40;

/// Gives each failed test its [`Test::signature`]. That has the text of the failing line in place of
/// its number, so it tells two bare assertions apart, and outlasts an edit further up.
pub(crate) fn sign_failures(results: &mut Results) {
    let root = repository::current_root();
    let mut sources = HashMap::<PathBuf, String>::new();
    let tests = results.suites.iter_mut().flat_map(|suite| &mut suite.tests);
    for test in tests.filter(|test| test.outcome.is_failure()) {
        let file = test.file.clone().unwrap_or_default();
        let source = sources.entry(file.clone()).or_insert_with(|| {
            let bytes =
                Some(root.join(&file)).filter(|it| it.is_file()).and_then(|it| fs::read(it).ok());
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
        });
        let line = test.line.and_then(|line| source.lines().nth(line.checked_sub(1)? as usize));
        let statement = without_numbers(line.unwrap_or_default().trim());
        let kind = format!("{} {:?} {}", test.outcome, test.cause, file.display());
        test.signature = Some(digest::short([kind, statement, FailureKey::of(test).message]));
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
        let is_red = !matches!(suite.status, Status::Passed | Status::Skipped);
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
