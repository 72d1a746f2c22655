//! Checks that what went wrong in a replaced run has since gone right. A later run that skips it, or
//! never comes to it, shows nothing.

use std::collections::{HashMap, HashSet};

use super::attempts::{follows, holds};
use super::{Source, suite_key};
use crate::model::{Outcome, Results, Status, Suite, Test};

/// Returns a mismatch for each replaced run with a failure that no later run has redeemed.
pub(super) fn unredeemed(sources: &[Source], is_current: &[bool]) -> Vec<String> {
    let mut mismatches = Vec::new();
    let replaced = sources.iter().zip(is_current).filter(|(_, is_current)| !**is_current);
    for (source, _) in replaced {
        let is_rerun = |other: &&Source| {
            let has_suite = |suite| later_runs(suite, &[&other.results]).next().is_some();
            follows(other, source) && source.results.suites.iter().any(has_suite)
        };
        let reruns: Vec<_> = sources.iter().filter(is_rerun).map(|other| &other.results).collect();
        // If every re-run is red, so is the merge.
        if reruns.iter().any(|run| run.status.is_green())
            && let Some(what) = first_unredeemed(&source.results, &reruns)
        {
            let name = &source.name;
            mismatches.push(format!("{what} failed in {name}, and no later run has passed it"));
        }
    }
    mismatches.sort();
    mismatches
}

fn first_unredeemed(run: &Results, reruns: &[&Results]) -> Option<String> {
    let has_passed = |suite| later_runs(suite, reruns).any(is_real_pass);
    // Only the merge adds up the shards' warnings, so a green shard may hold a part of a failure.
    let has_warnings = |suite: &Suite| suite.warning_count.is_some();
    for suite in run.suites.iter().filter(|suite| !suite.status.is_green() || has_warnings(suite)) {
        let later: Vec<_> = later_runs(suite, reruns).collect();
        // A later attempt of a CI job runs what the first one did, if perhaps with other paths.
        let is_repeated = reruns.iter().any(|rerun| rerun.attempt > run.attempt)
            || later.iter().any(|other| is_real_pass(other) && is_same_invocation(suite, other));
        if let Some(test) = first_unredeemed_test(suite, &later, is_repeated) {
            return Some(format!("suite `{}`: {}", suite.title(), test.id));
        }
        if has_warnings(suite) && !is_repeated {
            return Some(format!("suite `{}`: `max_warnings` may have", suite.title()));
        }
        if suite.status == Status::Failed && !suite.workers.is_empty() && !has_passed(suite) {
            return Some(format!("suite `{}`", suite.title()));
        }
    }
    if has_failed_threshold(run) && !reruns.iter().any(|rerun| has_met_threshold(rerun)) {
        return Some("the coverage threshold".into());
    }
    // A failed set-up gives its reason to all suites that had yet to run, and some of those may be meant
    // to be skipped. An error outside the suites, such as an upload's, is put down to those that passed.
    let is_affected = |suite: &&Suite| match suite.status {
        Status::Failed | Status::Error => true,
        status => status == Status::Passed && !run.errors.is_empty(),
    };
    let has_run = |suite| later_runs(suite, reruns).any(|later| later.status == Status::Passed);
    let affected = || run.suites.iter().filter(is_affected);
    let is_mended = |suite: &&Suite| {
        affected().any(|other| {
            (other.status, &other.reason) == (suite.status, &suite.reason) && has_run(other)
        })
    };
    affected()
        .find(|suite| !is_mended(suite))
        .map(|suite| format!("the run of suite `{}`", suite.title()))
}

/// Release 0.1.0 does not record it.
fn is_same_invocation(one: &Suite, other: &Suite) -> bool {
    one.invocation.as_ref().zip(other.invocation.as_ref()).is_none_or(|(one, other)| one == other)
}

/// `later` are the later runs of `suite`. `is_repeated` says that one of them was started in the same way.
fn first_unredeemed_test<'a>(
    suite: &'a Suite,
    later: &[&Suite],
    is_repeated: bool,
) -> Option<&'a Test> {
    let tests = || later.iter().flat_map(|other| &other.tests);
    let ids: HashSet<_> = tests().map(|test| test.id.as_str()).collect();
    let mut passed = HashMap::<_, Vec<_>>::new();
    for test in tests().filter(is_pass) {
        passed.entry((test.call, &test.id)).or_default().push(test);
    }
    let is_passed = |test: &Test| {
        let passes = passed.get(&(test.call, &test.id));
        passes.is_some_and(|passes| passes.iter().any(|pass| !pass.skips_failure_of(test)))
    };
    let earlier_ids: HashSet<_> = suite.tests.iter().map(|test| &test.id).collect();
    let new_tests = || tests().filter(|test| !earlier_ids.contains(&test.id));
    let passes_as_before = is_repeated
        && later.iter().copied().any(is_real_pass)
        && (new_tests().next().is_none() || new_tests().any(is_passed))
        && suite
            .tests
            .iter()
            .filter(is_pass)
            .all(|test| is_passed(test) || !ids.contains(&*test.id));
    let has_new_skip = || {
        let before: HashSet<_> =
            suite.tests.iter().map(|it| (&it.id, it.outcome, &it.message)).collect();
        let is_new_skip = |test: &Test| {
            matches!(test.outcome, Outcome::Skipped | Outcome::Xfailed)
                && !before.contains(&(&test.id, test.outcome, &test.message))
        };
        tests().any(|test| is_new_skip(test) && !is_passed(test))
    };
    let is_redeemed = |test: &&Test| {
        let holds = |id: &str| holds(&test.id, id);
        if is_passed(test) {
            // A shared teardown is charged to the test before it, which need not use the fixture.
            test.shared_cause.is_none() || !has_new_skip()
        } else if passed.contains_key(&(test.call, &test.id)) {
            false
        } else if ids.iter().any(|id| holds(id)) {
            // The file or class could not be collected, and now gives tests.
            passed.keys().any(|(_, id)| holds(id))
        } else {
            // The entry for a failed command, or for an error outside all tests, vanishes once mended.
            passes_as_before && !ids.contains(&*test.id) && !test.is_case()
        }
    };
    // A test that was running when its job was cancelled or killed may have hung.
    suite.tests.iter().filter(|it| it.fails() || it.was_cut_off()).find(|it| !is_redeemed(it))
}

fn later_runs<'a>(suite: &Suite, reruns: &'a [&'a Results]) -> impl Iterator<Item = &'a Suite> {
    let key = suite_key(suite);
    reruns.iter().flat_map(|run| &run.suites).filter(move |other| suite_key(other) == key)
}

/// A failure that is now in quarantine has an excuse of its own.
#[allow(clippy::trivially_copy_pass_by_ref, reason = "`filter` passes a reference")]
fn is_pass(test: &&Test) -> bool {
    matches!(test.outcome, Outcome::Passed | Outcome::Xpassed)
        || (test.outcome.is_failure() && test.quarantined)
}

/// Whether the suite passed, and not just by skipping its tests.
fn is_real_pass(suite: &Suite) -> bool {
    let mut tests = suite.tests.iter();
    suite.status == Status::Passed && (suite.tests.is_empty() || tests.any(|test| is_pass(&test)))
}

fn has_failed_threshold(run: &Results) -> bool {
    let notes = &run.coverage_notes;
    // If a suite is red, that is why there was no total.
    let is_to_blame = run.suites.iter().all(|suite| suite.status.is_green());
    let was_not_judged = is_to_blame && notes.fail_under.is_some() && notes.partial.is_none();
    was_not_judged || run.coverage.as_ref().is_some_and(|coverage| coverage.too_low)
}

fn has_met_threshold(run: &Results) -> bool {
    let is_met = run.coverage.as_ref().is_some_and(|all| all.fail_under.is_some() && !all.too_low);
    is_met && run.coverage_notes.partial.is_none()
}
