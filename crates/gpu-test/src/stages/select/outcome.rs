//! Checks that a run of some tests, in which nothing has failed, has really run those.

use gpu_test_report::{Results, Status, Suite};

use super::{NOTHING_SELECTED, failed, named};
use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::settings::{NamedTest, Narrowing, RunSettings, SuiteKind, SuiteSpec};

const PASSED_ALONE: &str = "If you have changed nothing, the failure may need an earlier test. \
                            `gpu-test why TEST --out DIR` looks for one, given the red run's folder.";

/// A shard only notes in `results` which of the named tests it has, and `merge` checks the whole.
pub(crate) fn check_all_ran(
    settings: &RunSettings,
    results: &mut Results,
    console: &Console,
) -> Result<()> {
    let tests = results.suites.iter().flat_map(|suite| &suite.tests);
    match &*settings.narrowing {
        Narrowing::Named(all) if settings.shard.as_ref().is_some_and(|it| it.count() > 1) => {
            let name = |test: &NamedTest| console.mask(&test.text).into_owned();
            let found = |test| (name(test), named::has_run(test, all, tests.clone()));
            results.named_tests = all.iter().map(found).collect();
        }
        Narrowing::Named(all) => named::check_all_ran(all, &tests)?,
        Narrowing::Failed(failures) => {
            failed::check_redeemed(failures, results)?;
            console.notice(PASSED_ALONE);
        }
        Narrowing::None => {}
    }
    check_any_selected(settings, results)
}

fn check_any_selected(settings: &RunSettings, results: &Results) -> Result<()> {
    // The arguments after `--` say nothing of the suites that run whole.
    let takes_selection =
        |spec: &SuiteSpec| settings.is_narrowed() || spec.kind == SuiteKind::Pytest;
    let suites = results.suites.iter().zip(&settings.suites);
    let mut selecting = suites.filter(|(_, spec)| takes_selection(spec)).map(|(suite, _)| suite);
    let was_emptied = |suite: &Suite| suite.reason.as_deref() == Some(NOTHING_SELECTED);
    if selecting.clone().any(was_emptied) && selecting.all(|it| it.status == Status::Skipped) {
        let hint = "check the paths and the -k and -m options that select them";
        return Err(Failure::new(Fault::Project, "no tests were collected").with_hint(hint));
    }
    Ok(())
}
