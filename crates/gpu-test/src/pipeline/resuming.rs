//! Records what each suite runs in, and compares that with the earlier run that this one draws on.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use gpu_test_probe::packages::Installed;
use gpu_test_report::{Record, Status};
use gpu_test_runner::Options;

use super::record::RunRecord;
use super::{Run, SuiteRef, requirements};
use crate::base::error::Result;
use crate::base::words::count;
use crate::environment::{SuitePython, TempResources};
use crate::repository;
use crate::stages::require::RequirementCheck;
use crate::stages::resume::{
    CoverageSaver, Earlier, EarlierFailures, EarlierSuite, Surroundings, describe_machine_changes,
};

pub(super) enum Resumed<'a> {
    /// The suite has its verdict, from the earlier run.
    Whole,
    /// The suite has to run, if perhaps only some of its tests.
    Partly {
        failures: EarlierFailures,
        /// What is left to record of the suite's surroundings.
        listing: LocalBoxFuture<'a, ()>,
    },
}

/// Returns the earlier run if it could be read, and otherwise says why everything runs.
pub(super) fn accept(
    earlier: anyhow::Result<Earlier>,
    what: &str,
    record: &RunRecord,
    console: &crate::console::Console,
) -> Result<Option<Earlier>> {
    match earlier {
        Ok(earlier) => earlier.keep_in(record.out()).map(|()| Some(earlier)),
        Err(error) => {
            console.notice(&format!("All tests run, since {what} cannot be resumed: {error:#}"));
            Ok(None)
        }
    }
}

/// Sets in `options` what can be reused. `saver` is there if the suite is measured.
pub(super) async fn prepare<'a>(
    run: &'a Run<'_>,
    suite: SuiteRef<'a>,
    check: &'a RequirementCheck<'_>,
    temp: &TempResources,
    saver: Option<&CoverageSaver>,
    options: &mut Options,
) -> Result<Resumed<'a>> {
    let console = &run.context.console;
    let title = &suite.spec.title;
    let gpus = requirements::gpus_for_report(&check.gpus.machine);
    let mut variables = temp.with_placeholders(&check.env.variables);
    if let Some(shared) = run.shared.get() {
        variables = shared.temp.with_placeholders(&variables);
    }
    let tree = run.tree().await;
    let now =
        Surroundings::new(suite.spec, options, (&check.env, &variables), &tree, &gpus, console);
    let mut failures = EarlierFailures::default();
    if run.earlier.is_none() && suite.failed_run.is_none() {
        let listing = list_packages(run, suite, check, now).map(|(now, _)| record(run, suite, now));
        return Ok(Resumed::Partly { failures, listing: listing.boxed_local() });
    }

    let (now, installed) = list_packages(run, suite, check, now).await;
    if let Some((before, installed)) = suite.failed_run.zip(installed) {
        console.notice(&format!(
            "Suite {title}: {}",
            describe_machine_changes(before, &now, &installed, &gpus)
        ));
    }
    let mut is_whole = false;
    if let Some(earlier) = &run.earlier {
        let reusing = async {
            let earlier = earlier.suite(suite.spec, &now)?;
            failures = EarlierFailures::of(earlier.suite);
            options.hash_seed = earlier.suite.hash_seed.or(options.hash_seed);
            if !options.is_plain_pytest() {
                earlier.check_whole()?;
            }
            if let Some(saver) = saver {
                saver.adopt(&earlier).await?;
            }
            Ok::<_, String>(earlier)
        };
        match reusing.await {
            Ok(earlier) => {
                let passes = count(earlier.reusable(), "passed test");
                console.notice(&format!(
                    "Suite {title} resumes the earlier run, which has {passes} to reuse"
                ));
                is_whole = !options.is_plain_pytest();
                if is_whole {
                    reuse_whole(run, suite, &earlier, options);
                } else {
                    options.earlier = earlier.by_id();
                }
            }
            Err(why) => console.notice(&format!("Suite {title} runs all its tests: {why}")),
        }
    }
    record(run, suite, now);
    if is_whole {
        run.record.end(suite.index, Status::Passed, None, Duration::ZERO);
        return Ok(Resumed::Whole);
    }
    Ok(Resumed::Partly { failures, listing: async {}.boxed_local() })
}

/// A shell command may have no Python, and then has no packages.
async fn list_packages(
    run: &Run<'_>,
    suite: SuiteRef<'_>,
    check: &RequirementCheck<'_>,
    mut now: Surroundings,
) -> (Surroundings, Option<Installed>) {
    let Ok(python) = SuitePython::new(check.spec, &check.env) else { return (now, None) };
    let installed = python.installed(&repository::current_root()).await;
    now.add_python(installed.as_ref().map_err(ToString::to_string));
    // A requirement has these too, and says which of them it has verified.
    if let Some(installed) = installed.as_ref().ok().filter(|_| check.packages.versions.is_empty())
    {
        run.record.add(suite, requirements::versions_record(&installed.versions));
    }
    (now, installed.ok())
}

fn record(run: &Run<'_>, suite: SuiteRef<'_>, now: Surroundings) {
    run.record.add(suite, Record::Packages(now.packages));
    if let Ok(identity) = now.identity {
        run.record.add(suite, Record::Identity(identity));
    }
}

fn reuse_whole(run: &Run<'_>, suite: SuiteRef<'_>, earlier: &EarlierSuite<'_>, options: &Options) {
    let tests = earlier.suite.tests.iter().map(|test| Record::Finished(test.clone().into()));
    let split = earlier.suite.split.clone().map(Record::Split);
    let warnings = earlier.suite.warning_count.map(Record::WarningCount);
    for entry in tests.chain(split).chain(warnings) {
        run.record.add(suite, entry);
    }
    if options.coverage.is_some() {
        run.measurements.reuse(suite.index, suite.spec, &options.python);
    }
}
