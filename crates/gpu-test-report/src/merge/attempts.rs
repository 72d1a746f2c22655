//! Which runs still count, now that some were run again.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use super::{Key, Source};
use crate::{Outcome, Status, Suite, Test};

/// A run stops counting once each of its suites has a later run. One that is replaced only in part
/// stays, since its verdict and its coverage cannot be taken apart.
pub(super) fn current(sources: &[Source]) -> Vec<bool> {
    let mut latest = HashMap::new();
    for (index, source) in sources.iter().enumerate() {
        for slot in slots(source) {
            let holder = latest.entry(slot).or_insert(index);
            if order(source, &sources[*holder]).is_gt() {
                *holder = index;
            }
        }
    }
    let is_current = |(index, source): (usize, &Source)| {
        let keeps = |slot| {
            let holder: usize = latest[&slot];
            let rival = &sources[holder];
            holder == index || (order(source, rival).is_eq() && source.results != rival.results)
        };
        source.results.suites.is_empty() || slots(source).any(keeps)
    };
    sources.iter().enumerate().map(is_current).collect()
}

/// A line for each replaced run that has a test which `whole` lacks. What replaced it was then no
/// re-run, but other tests under the same labels, and must not hide it.
pub(super) fn lost(replaced: &[Source], whole: &[Suite]) -> Vec<String> {
    let (mut kept, mut mismatches) = (HashMap::new(), Vec::new());
    // One that did not pass may have ended early, and is red as it is.
    for suite in whole.iter().filter(|it| matches!(it.status, Status::Passed | Status::Skipped)) {
        let ids: HashSet<_> = suite.tests.iter().map(|test| test.id.as_str()).collect();
        kept.insert(Key::of(suite), ids);
    }
    for Source { name, results, .. } in replaced.iter().filter(|it| it.origin.is_none()) {
        mismatches.extend(results.suites.iter().find_map(|suite| {
            let ids = kept.get(&Key::of(suite))?;
            let (title, id) = (suite.title(), &suite.tests.iter().find(|it| is_lost(it, ids))?.id);
            Some(format!("suite `{title}`: a later run would replace {name}, but has no {id}"))
        }));
    }
    mismatches.sort();
    mismatches
}

/// A file or class that gave no tests may since have given some. A command that failed, or a fault
/// outside all tests, has no entry once it is mended.
fn is_lost(test: &Test, ids: &HashSet<&str>) -> bool {
    let id = test.id.as_str();
    let may_hold_tests = matches!(test.outcome, Outcome::Error | Outcome::Skipped);
    let is_file = may_hold_tests && test.call.is_none() && !id.contains([' ', '(']);
    let is_kept =
        || ids.contains(id) || (may_hold_tests && ids.iter().any(|it| it.starts_with(id)));
    (is_file || id.contains("::")) && !is_kept()
}

fn slots(source: &Source) -> impl Iterator<Item = (Option<&str>, Key, Option<&str>)> {
    let suites = source.results.suites.iter();
    suites.map(|suite| (source.origin.as_deref(), Key::of(suite), suite.shard.as_deref()))
}

fn order(one: &Source, other: &Source) -> Ordering {
    let attempt = |it: &Source| it.results.attempt.unwrap_or(1);
    // A job runs once in an attempt, so two runs that claim it are of two jobs.
    let started = |it: &Source| it.results.started.filter(|_| it.origin.is_none()).unwrap_or(0.0);
    attempt(one).cmp(&attempt(other)).then(started(one).total_cmp(&started(other)))
}
