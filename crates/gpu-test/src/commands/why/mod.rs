//! `gpu-test why`: whether a test of a red run fails alone, at random, or after certain others.

mod evidence;
mod files;
mod search;
mod suite;
mod trial;

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use gpu_test_env::Environment;
use gpu_test_report::Results;
use serde::Serialize;

use self::evidence::Evidence;
use self::files::WrittenFiles;
use self::search::{Candidates, Finding, Verdict};
use self::suite::PreparedSuite;
use self::trial::TrialRunner;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::values;
use crate::base::words::{count, some_of};
use crate::cli::{RunArgs, WhyArgs};
use crate::context::Context;
use crate::environment::EnvBuilder;
use crate::settings::{ResolvedEnv, RunSettings, RunSpec, load_config, take_failed};
use crate::stages::resume::VARIABLE;
use crate::stages::select;
use crate::stages::setup::{StepResources, StepRunner};
use crate::store::{History, LogFile, results_dir};

const MAX_NAMED: usize = 10;

#[derive(Serialize)]
struct Answer {
    verdict: Verdict,
    after: Vec<String>,
    processes: usize,
    /// Shows the failure, or for a random one may.
    command: Option<String>,
    remarks: Vec<String>,
}

pub(super) async fn main(args: WhyArgs, context: &Context) -> Result<()> {
    let WhyArgs { test, out, suite, budget, json, setup, no_setup } = args;
    let console = &context.console;
    let results = results_dir::read_or_recover(&out)
        .or_fail_with(Fault::Usage, format!("cannot use {}", out.display()))
        .map_err(|failure| failure.with_hint("--out names the results folder of the red run"))?;
    let evidence = Evidence::find(&results, &test, suite.as_deref())?;

    let mut run = RunArgs { setup, no_setup, ..RunArgs::plain() };
    let mut red = Results::new(results.status);
    red.suites.push(evidence.suite.clone());
    let failed = take_failed(red, &mut run)?;
    let config = load_config(&run.setup.environment)?;
    let spec = RunSpec::new(run, config, Some(failed))?;
    let settings =
        RunSettings::resolve(&spec, spec.environments(Environment::inherited(), console)?)?;
    let history = History::default();
    let suites = context.cancellable(select::select(&settings, &history, console)).await?;
    let suite = suites.iter().find(|suite| suite.failed_run.is_some());
    let suite = suite.ok_or_else(|| Failure::usage("the test's suite is not configured here"))?;

    let builder = EnvBuilder::new(&settings.env, console);
    let steps = StepRunner::new(context, &builder, LogFile::None);
    let [shared, own] = [StepResources::new()?, StepResources::new()?];
    let investigating = async {
        steps.begin(settings.setup_script.as_deref(), &settings.env, &shared).await?;
        steps.run_steps(&settings.env, &shared).await?;
        steps.run_steps(&suite.spec.env, &own).await?;
        let suite = context.cancellable(PreparedSuite::new(suite, &builder, &own)).await?;
        let red_run = RedRun { results: &results, folder: &out, evidence: &evidence, suite };
        Box::pin(investigate(&red_run, values::limit(Some(budget)), context)).await
    };
    let answer = Box::pin(investigating).await;
    own.stop_servers().await;
    shared.stop_servers().await;
    let answer = answer?;
    if json {
        console.json(&answer);
    } else {
        console.data(&console.mask(&describe(&answer, &evidence.test.id)));
    }
    Ok(())
}

struct RedRun<'a> {
    results: &'a Results,
    folder: &'a Path,
    evidence: &'a Evidence<'a>,
    suite: PreparedSuite<'a>,
}

async fn investigate(
    red: &RedRun<'_>,
    budget: Option<Duration>,
    context: &Context,
) -> Result<Answer> {
    let RedRun { results, evidence, .. } = red;
    let time = |seconds: f64| UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?);
    let began =
        results.started.filter(|_| results.parts.is_empty()).map(|it| it + evidence.suite.start);
    let period = began.and_then(|it| Some(time(it)?..=time(it + evidence.suite.duration)?));
    let files = WrittenFiles::new(red.folder, period).await;
    let (moved, edited) = (files.of_red_run.clone(), files.edited.clone());
    if !moved.is_empty() {
        let (names, folder) = (some_of(&moved, MAX_NAMED, ", "), files::FOLDER);
        context
            .console
            .notice(&format!("What that run wrote waits in {folder} meanwhile: {names}"));
    }

    // A file is seen by every process.
    let tests = evidence.predecessors(!moved.is_empty());
    let suspects = tests.iter().filter(|id| evidence.test.suspects.contains(id)).cloned().collect();
    let candidates = Candidates { suspects, tests, files: evidence.other_files() };
    let mut runner = TrialRunner::new(red.suite.options.clone(), evidence, files, budget, context)?;
    let finding = search::search(&candidates, async |before| runner.try_after(before).await).await;
    let (error, alone, folder) = (runner.error.take(), runner.alone.take(), runner.files.restore());
    runner.close().await;
    error.map_or(Ok(()), Err)?;
    context.cancel.check()?;

    let mut remarks = remarks_on(&finding, evidence);
    remarks.extend(alone.map(|how| format!("Alone it ends in another way: {how}")));
    remarks.extend(folder.map(|folder| {
        format!("Further copies of the files that the trials wrote are in {folder}.")
    }));
    let Finding { verdict, after, processes, .. } = finding;
    if verdict == Verdict::FailsAlone && !edited.is_empty() {
        let names = some_of(&edited, MAX_NAMED, ", ");
        remarks.push(format!(
            "That run has changed tracked files, so restore them and try again: {names}"
        ));
    }
    if verdict == Verdict::NotReproduced {
        remarks.extend(missing_variables(evidence, &red.suite.env));
    }
    let command = red.suite.command(&after, &evidence.test.id);
    let command = Some(command).filter(|_| verdict != Verdict::NotReproduced);
    Ok(Answer { verdict, after, processes, command, remarks })
}

fn remarks_on(finding: &Finding, evidence: &Evidence<'_>) -> Vec<String> {
    let mut remarks = Vec::new();
    if !finding.is_complete {
        remarks.push(match finding.verdict {
            Verdict::FailsAfter => "The search was cut short. Fewer tests may do, or each adds a little, as with a leak.",
            _ => "The budget ran out before the search was over.",
        }.into());
    }
    let is_culprit =
        |text: &String| finding.after.iter().any(|id| text.starts_with(&format!("{id} ")));
    remarks.extend(evidence.test.suspicions().into_iter().filter(is_culprit));
    if finding.after.iter().any(|id| !id.contains("::")) {
        remarks.push("Where a file is named, importing it is enough.".into());
    }
    let neighbours = evidence.neighbours();
    if finding.verdict == Verdict::NotReproduced && !neighbours.is_empty() {
        remarks.push(format!(
            "These shared its GPU in that run: {}",
            some_of(&neighbours, MAX_NAMED, ", ")
        ));
    }
    remarks
}

fn missing_variables(evidence: &Evidence<'_>, env: &ResolvedEnv) -> Option<String> {
    let parts = evidence.suite.identity.iter().flat_map(|identity| identity.parts.keys());
    let names = parts.filter_map(|part| part.strip_prefix(VARIABLE));
    let missing: Vec<_> =
        names.filter(|it| env.variables.get(it).is_none()).map(String::from).collect();
    let names = some_of(&missing, MAX_NAMED, ", ");
    (!missing.is_empty()).then(|| format!("That run had variables that are not set here: {names}"))
}

fn describe(answer: &Answer, id: &str) -> String {
    let verdict = match answer.verdict {
        Verdict::FailsAlone => "fails alone".into(),
        Verdict::FailsAfter => format!("fails after {}", some_of(&answer.after, MAX_NAMED, ", ")),
        Verdict::Random => {
            "fails at random: one sequence of tests has both passed and failed".into()
        }
        Verdict::NotReproduced => "has not failed here as it did in that run".into(),
    };
    let mut lines = vec![format!("{id} {verdict} ({})", count(answer.processes, "trial"))];
    lines.extend(answer.remarks.iter().cloned());
    lines.extend(answer.command.iter().map(|command| format!("To see it: {command}")));
    lines.join("\n")
}
