//! `--only-failed`: what of each suite has failed or never finished in an earlier run.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use gpu_test_report::{Outcome, Results, Status, Suite, Test, selector};
use gpu_test_runner::{Selection, Work};

use crate::base::error::{Failure, Fault, Result};
use crate::base::paths::{file_of, is_python};
use crate::base::words::some_of;
use crate::settings::SuiteSpec;

/// The runs of this suite among `failed`. Merged results have one for each job.
pub(super) fn runs_of<'a>(spec: &SuiteSpec, failed: &'a [Suite]) -> Vec<&'a Suite> {
    failed.iter().filter(|it| it.name == spec.name && it.variant == spec.variant).collect()
}

/// Fails if the file lacks a suite that has failed.
pub(super) fn check_all_known(failed: &[Suite], suites: &[SuiteSpec]) -> Result<()> {
    let is_known =
        |it: &&Suite| suites.iter().any(|own| own.name == it.name && own.variant == it.variant);
    let Some(unknown) = failed.iter().find(|suite| !is_known(suite)) else { return Ok(()) };
    let problem =
        format!("suite `{}` failed in that run, and is not configured here", unknown.title());
    Err(Failure::usage(problem)
        .with_hint("give that run's --config, or choose among the others with -i"))
}

/// What to run of a suite that was red in each of `runs`.
pub(super) fn selection(runs: &[&Suite], work: &Work) -> Selection {
    let is_shell = matches!(work, Work::Shell(_));
    let red = || runs.iter().flat_map(|run| &run.tests).filter(|test| test.is_red());
    let selectors: Option<BTreeSet<_>> =
        red().map(|test| selector(test, is_shell).map(String::from)).collect();
    // Any test may be behind the failure of a session. The same goes for a suite that ran none.
    let Some(only) = selectors.filter(|_| !runs.iter().any(|run| has_other_fault(run))) else {
        return Selection::default();
    };
    let parameters = red().filter_map(|test| test.parameters.clone()).collect();
    // A script may have stopped at its first failure. A killed run may not have listed all its files.
    let is_listed = |run: &&Suite| {
        run.status != Status::Cancelled || run.split.as_ref().is_some_and(|split| !split.coarse)
    };
    if !is_shell && !only.is_empty() && runs.iter().all(is_listed) {
        let is_for_first_call = matches!(work, Work::Scripts(_));
        return Selection { only, parameters, is_for_first_call, ..Selection::default() };
    }
    let red: HashSet<_> = red().map(|test| &test.id).collect();
    let tests = runs.iter().flat_map(|run| &run.tests);
    let finished = tests.map(|test| &test.id).filter(|id| !red.contains(id));
    let calls = |run: &&Suite| run.tests.iter().filter_map(|test| test.call).max();
    let calls_without = runs.iter().map(calls).min().flatten().unwrap_or_default() as usize;
    let without = finished.cloned().collect();
    Selection { without, parameters, calls_without, ..Selection::default() }
}

/// Whether the suite is red for something that its tests' outcomes do not show, as a lost shard.
fn has_other_fault(run: &Suite) -> bool {
    let is_explained = run.tests.iter().any(Test::is_red);
    let lacks_a_shard = run.reason.as_ref().is_some_and(|why| why.contains(" missing"));
    let has_shared_fault =
        run.has_failed_session || run.tests.iter().any(|test| test.shared_cause.is_some());
    !is_explained || lacks_a_shard || has_shared_fault
}

fn proves_nothing(test: &Test, failure: &Test) -> bool {
    matches!(test.outcome, Outcome::Skipped | Outcome::Xfailed) || test.skips_failure_of(failure)
}

/// The entry of a folder, a command or a session is gone once that is mended.
fn must_come_again(test: &Test) -> bool {
    let is_module = is_python(Path::new(&test.id)) && !test.id.contains(' ');
    test.is_junit_case || ((test.is_case() || is_module) && selector(test, false) == Some(&test.id))
}

/// Only a pass redeems a failure. Fails for the tests of `failed` that `results` skip or lack.
pub(super) fn check_redeemed(failed: &[Suite], results: &Results) -> Result<()> {
    let mut lines = Vec::new();
    for suite in &results.suites {
        let mut now = HashMap::<_, Vec<_>>::new();
        for test in &suite.tests {
            now.entry(test.id.as_str()).or_default().push(test);
        }
        let runs = failed.iter().filter(|it| it.name == suite.name && it.variant == suite.variant);
        let (red, others): (Vec<_>, Vec<_>) =
            runs.flat_map(|run| &run.tests).partition(|it| it.fails() || it.was_cut_off());
        let others: HashSet<_> = others.iter().map(|it| (it.call, &it.id)).collect();
        for test in red {
            let mut found = successors(test, suite, &now);
            // What has not failed before says nothing of a call that has.
            found.retain(|it| {
                it.id != test.id || it.call == test.call || !others.contains(&(it.call, &it.id))
            });
            let why = match found.first() {
                _ if !found.iter().all(|it| proves_nothing(it, test)) => continue,
                Some(it) if it.skips_failure_of(test) => "skipped the subtest that failed".into(),
                Some(it) => {
                    format!("was {}: {}", it.outcome, it.message.as_deref().unwrap_or_default())
                }
                None if suite.status == Status::Skipped && suite.workers.is_empty() => {
                    format!("did not run: {}", suite.reason.as_deref().unwrap_or_default())
                }
                None if !must_come_again(test) => continue,
                None if suite.tests.iter().any(|it| it.call.is_some()) && test.call.is_none() => {
                    continue;
                }
                None => "is not in its suite any more".into(),
            };
            lines.push(format!("{} {why}", test.id));
        }
    }
    lines.dedup();
    if lines.is_empty() {
        return Ok(());
    }
    let problem =
        format!("what failed in that run has not passed here\n{}", some_of(&lines, 10, "\n"));
    Err(Failure::new(Fault::Project, problem))
}

/// The results in `suite` that stand for the earlier failure of `test`. `by_id` has all of them.
fn successors<'a>(
    test: &Test,
    suite: &'a Suite,
    by_id: &HashMap<&str, Vec<&'a Test>>,
) -> Vec<&'a Test> {
    let file = file_of(&test.id);
    let mut found = by_id.get(test.id.as_str()).or(by_id.get(file)).cloned().unwrap_or_else(|| {
        // A file or a class that could not be collected may give tests now.
        let start = format!("{}::", test.id);
        suite.tests.iter().filter(|it| it.id.starts_with(&start)).collect()
    });
    // A script's calls have other numbers if it has been edited.
    if found.iter().any(|it| it.call == test.call) {
        found.retain(|it| it.call == test.call);
    }
    found
}
