//! Decides which runs are still current after some jobs were run again.

use std::collections::{HashMap, HashSet};

use super::{Source, SuiteKey, suite_key};
use crate::model::{Outcome, Suite, Test, Version};

/// Returns whether each source is current. A source is replaced once every one of its suites has a
/// later run. A source that is replaced only in part stays current, since its status and its
/// coverage cannot be divided by suite.
pub(super) fn current(sources: &[Source]) -> Vec<bool> {
    let mut runs_of = HashMap::<_, Vec<_>>::new();
    for (index, source) in sources.iter().enumerate() {
        for identity in identities(source) {
            runs_of.entry(identity).or_default().push((index, source));
        }
    }
    let is_current = |(index, source): (usize, &Source)| {
        if source.results.suites.is_empty() {
            // Only the job's id tells whose re-run replaces a run that ended before it knew its suites.
            let is_rerun = |other: &Source| other.origin == source.origin && follows(other, source);
            return source.origin.is_none() || !sources.iter().any(is_rerun);
        }
        identities(source).any(|identity| !is_replaced(index, source, &runs_of[&identity]))
    };
    sources.iter().enumerate().map(is_current).collect()
}

/// `runs` are all runs of one of the source's suites, each with its index.
fn is_replaced(index: usize, source: &Source, runs: &[(usize, &Source)]) -> bool {
    let mut has_rerun = false;
    let mut has_namesake = false;
    for &(other_index, other) in runs.iter().filter(|(other_index, _)| *other_index != index) {
        if follows(other, source) || follows(source, other) {
            has_rerun |= follows(other, source);
        } else if other.results != source.results {
            has_namesake = true;
        } else if other_index < index {
            return true;
        }
    }
    // Runs that overlap in time are different jobs with the same labels, and nothing tells which of
    // them a later run repeats.
    has_rerun && !has_namesake
}

/// Returns a mismatch for each replaced run that has a test which `whole` lacks. The later run was
/// then not a re-run but different tests under the same labels, and must not hide the earlier one.
pub(super) fn lost(replaced: &[Source], whole: &[Suite]) -> Vec<String> {
    if replaced.is_empty() {
        return Vec::new();
    }
    // A suite that did not pass may have ended early, and fails the merge anyway.
    let green = whole.iter().filter(|suite| suite.status.is_green());
    let kept: HashMap<_, HashSet<_>> = green
        .map(|suite| (suite_key(suite), suite.tests.iter().map(|test| test.id.as_str()).collect()))
        .collect();
    let mut mismatches = Vec::new();
    for Source { name, results, .. } in replaced.iter().filter(|source| source.origin.is_none()) {
        mismatches.extend(results.suites.iter().find_map(|suite| {
            let ids = kept.get(&suite_key(suite))?;
            let title = suite.title();
            let id = &suite.tests.iter().find(|test| is_lost(test, ids))?.id;
            Some(format!("suite `{title}`: a later run would replace {name}, but has no {id}"))
        }));
    }
    mismatches.sort();
    mismatches
}

/// Returns a mismatch for each replaced run that was asked for something else than the current one. It may
/// have ended before it knew its tests, or have given them other options.
pub(super) fn other_requests(sources: &[Source], is_current: &[bool]) -> Vec<String> {
    let having = |wanted| sources.iter().zip(is_current).filter(move |it| *it.1 == wanted);
    let mut current = HashMap::new();
    for (source, _) in having(true) {
        current.extend(
            identities(source).zip(&source.results.suites).map(|(key, it)| (key, (source, it))),
        );
    }
    let mismatch = |(source, _): (&Source, _)| {
        let (_, suite) = identities(source).zip(&source.results.suites).find(|(key, suite)| {
            // A later attempt of a CI job runs what the first one did, if perhaps with other paths.
            current.get(key).is_some_and(|(later, other)| {
                later.results.attempt <= source.results.attempt && !is_same_request(suite, other)
            })
        })?;
        let (title, name) = (suite.title(), &source.name);
        Some(format!(
            "suite `{title}`: a later run would replace {name}, but has other arguments, versions or config"
        ))
    };
    let mut mismatches: Vec<_> = having(false).filter_map(mismatch).collect();
    mismatches.sort();
    mismatches
}

fn is_same_request(earlier: &Suite, later: &Suite) -> bool {
    let has_other_version = |one: &Version| {
        later.versions.iter().any(|other| other.name == one.name && other.version != one.version)
    };
    (&earlier.request, &earlier.config) == (&later.request, &later.config)
        && !earlier.versions.iter().any(has_other_version)
}

/// Whether `test` should be among a later run's `ids`, but is not. A file or class that was skipped
/// or could not be collected counts as present if it holds any of them. The entry for a
/// failed command, or for an error outside all tests, is expected to vanish once the problem is
/// fixed.
fn is_lost(test: &Test, ids: &HashSet<&str>) -> bool {
    let id = test.id.as_str();
    let may_hold_tests = matches!(test.outcome, Outcome::Error | Outcome::Skipped);
    // A remark such as `(exit)` after a file's name marks an error outside its tests.
    let is_outside_tests = Test::without_number(id).ends_with(')');
    let is_file = may_hold_tests && test.call.is_none() && !is_outside_tests;
    let is_kept =
        || ids.contains(id) || (may_hold_tests && ids.iter().any(|other| holds(id, other)));
    (is_file || test.is_case()) && !is_kept()
}

/// Whether `inner` is the id of something in the folder, file or class `outer`.
pub(super) fn holds(outer: &str, inner: &str) -> bool {
    inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with([':', '/']))
}

/// The identity of each suite of `source`: its CI job, labels and shard. A later run replaces an
/// earlier one that has the same identity.
fn identities(source: &Source) -> impl Iterator<Item = (Option<&str>, SuiteKey, Option<&str>)> {
    let suites = source.results.suites.iter();
    suites.map(|suite| (source.origin.as_deref(), suite_key(suite), suite.shard.as_deref()))
}

/// Whether `one` may be a re-run of `other`: it is the same CI job as far as is known, and is of a later
/// attempt or began after `other` ended.
pub(super) fn follows(one: &Source, other: &Source) -> bool {
    if one.results.ci_job.as_ref().zip(other.results.ci_job.as_ref()).is_some_and(|(a, b)| a != b) {
        return false;
    }
    let attempt = |source: &Source| source.results.attempt.unwrap_or(1);
    if attempt(one) != attempt(other) {
        return attempt(one) > attempt(other);
    }
    // A job runs once per attempt. Two runs with the same origin and attempt must come from
    // different jobs, so neither replaces the other.
    let start = |source: &Source| source.results.started.unwrap_or(0.0);
    one.origin.is_none() && start(one) > start(other) + other.results.duration.max(0.0)
}
