//! `gpu-test plan`: decides which suites are worth running, and in how many jobs.

mod project;
mod sizing;
mod table;
mod workload;

use std::io;

use gpu_test_ci::github::Step;
use gpu_test_report::{Status, one_line};

use self::project::Project;
use self::table::{MAX_REASON_LENGTH, Row};
use self::workload::Workload;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::values::MAX_MATRIX_JOBS;
use crate::cli::PlanArgs;
use crate::console::Console;
use crate::context::Context;
use crate::host;
use crate::settings::{HistoryLocation, PlanSpec, PlannedSuite, SkipSettings};
use crate::stages::select::{self, Candidate, reason_for_skipping_all};
use crate::store::plan_file::{self, Matrix, PlannedJob, SkippedSuite};
use crate::store::{History, HistoryStore, Pin, Plan};

/// The jobs get the plan as an input, which is a variable. Linux starts no program with one of 128 KiB.
const MAX_INPUT_BYTES: usize = 127 << 10;

/// Returns the exit code. `args` is an error if the Action's inputs are wrong.
pub(super) async fn main(args: Result<PlanArgs>) -> u8 {
    match super::without_reports(plan, args).await {
        0 => 0,
        code => super::set_status_output(code),
    }
}

async fn plan(args: Result<PlanArgs>, Context { console, .. }: &Context) -> Result<()> {
    let args = &args?;
    let project = Box::pin(Project::find(args, console)).await?;
    let spec = PlanSpec::new(args, &project.config)?;
    // The history's path may use a variable that only the jobs' machines set.
    let store = HistoryStore::open(&spec.history().unwrap_or_else(|failure| {
        console.warning(&format!("the plan is made with no history: {failure}"));
        HistoryLocation::Nowhere
    }));
    let history = store.load(console).await;
    let suites = spec.suites(project.has_files, console)?;
    let folder = project.paths.workspace.clone().unwrap_or_default();
    let config = crate::settings::config_name_in(args.config.as_deref(), &folder);
    let skipping = SkipSettings {
        base: args.base.clone(),
        suites_are_named: !args.include.is_empty(),
        paths: project.paths,
    };
    let rows = decide(&suites, &skipping, &history, config.as_deref(), console).await;

    let mut plan = to_plan(&rows, project.commit, Pin::of(&history, &store))?;
    for reason in plan.skipped.iter_mut().map(|suite| &mut suite.reason).chain(&mut plan.reason) {
        console.mask_in_place(reason);
    }
    if args.json {
        console.json(&plan);
    } else {
        console.data(&table::text(&rows));
    }
    console.flush().await;
    console.check_data_written()?;
    let Some(step) = host::step() else { return Ok(()) };
    let summary = |room| console.mask(&table::markdown(&rows, room)).into_owned();
    step.add_summary(summary).or_fail_with(Fault::Infrastructure, "cannot write the summary")?;
    set_outputs(&step, &plan).or_fail_with(Fault::Infrastructure, "cannot set the outputs")
}

async fn decide(
    suites: &[PlannedSuite],
    skipping: &SkipSettings,
    history: &History,
    config: Option<&str>,
    console: &Console,
) -> Vec<Row> {
    let mut candidates = Vec::new();
    for suite in suites {
        for variant in &suite.variants {
            let key = (suite.platform.as_deref(), suite.name.as_str(), variant.label.as_deref());
            let verdicts = history.verdicts(key, config, None);
            candidates.push(Candidate { rule: &variant.skip_rule, verdicts });
        }
    }
    let decisions = select::decide(&candidates, skipping, console).await;
    for (decision, candidate) in decisions.iter().zip(&candidates) {
        decision.log_match(candidate.rule, console);
    }
    let mut skips = decisions.iter().map(select::Decision::skip_reason);
    let row = |suite: &PlannedSuite| {
        let reasons: Vec<_> = skips.by_ref().take(suite.variants.len()).collect();
        // A job runs all variants of its suite, so a suite is skipped only if all of them are.
        let size = match reasons.into_iter().collect::<Option<Vec<_>>>() {
            Some(reasons) => Err(one_line(&console.mask(reasons[0]), MAX_REASON_LENGTH)),
            None => Ok(sizing::size(suite.shards, &Workload::of(suite, history))),
        };
        Row { platform: suite.platform.clone(), suite: suite.name.clone(), size }
    };
    suites.iter().map(row).collect()
}

fn to_plan(rows: &[Row], commit: Option<String>, history: Pin) -> Result<Plan> {
    let mut jobs = Vec::new();
    let mut skipped = Vec::new();
    for Row { platform, suite, size } in rows {
        match size {
            Ok(size) => jobs.extend((1..=size.shards).map(|number| PlannedJob {
                platform: platform.clone(),
                suites: suite.clone(),
                shard: format!("{number}/{}", size.shards),
            })),
            Err(reason) => skipped.push(SkippedSuite {
                platform: platform.clone(),
                suite: suite.clone(),
                reason: reason.clone(),
            }),
        }
    }
    let count = jobs.len();
    if count > MAX_MATRIX_JOBS as usize {
        let why =
            format!("the plan has {count} jobs, and a matrix holds {MAX_MATRIX_JOBS} at most");
        let hint = "set `--max-shards`, or plan each platform by itself";
        return Err(Failure::usage(why).with_hint(hint));
    }
    let run = count > 0;
    let reasons: Vec<_> = skipped.iter().map(|suite| Some(suite.reason.as_str())).collect();
    let reason = if run { None } else { reason_for_skipping_all(&reasons) };
    let version = plan_file::current_version();
    Ok(Plan { version, run, reason, commit, matrix: Matrix { include: jobs }, skipped, history })
}

fn set_outputs(step: &Step, plan: &Plan) -> io::Result<()> {
    let json = serde_json::to_string(plan)?;
    if json.len() > MAX_INPUT_BYTES {
        return Err(io::Error::other(format!(
            "the plan has {} KiB, and an input holds {}; plan each platform by itself",
            json.len() >> 10,
            MAX_INPUT_BYTES >> 10,
        )));
    }
    step.set_output("matrix", &serde_json::to_string(&plan.matrix)?)?;
    step.set_output("plan", &json)?;
    step.set_output("run", &plan.run.to_string())?;
    step.set_output("status", &if plan.run { Status::Passed } else { Status::Skipped }.to_string())
}
