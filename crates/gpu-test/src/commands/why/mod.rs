//! `gpu-test why`: whether a test of a red run fails alone, at random, or after certain others.

mod evidence;
mod files;
mod search;
mod trial;

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use gpu_test_env::Environment;
use gpu_test_report::{RerunLine, Results};
use gpu_test_runner::Options;
use serde::Serialize;

use self::evidence::Evidence;
use self::files::WrittenFiles;
use self::search::{Candidates, Finding, Verdict};
use self::trial::TrialRunner;
use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::base::values;
use crate::base::words::{count, some_of};
use crate::cli::{RunArgs, WhyArgs};
use crate::context::Context;
use crate::environment::EnvBuilder;
use crate::settings::{RunSettings, RunSpec, SuiteKind, load_config, take_failed};
use crate::stages::execute::RunGpus;
use crate::stages::select::{self, SelectedSuite};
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
        let (options, line) = context.cancellable(prepare(suite, &builder, &own)).await?;
        let red_run = RedRun { results: &results, folder: &out, evidence: &evidence, line };
        Box::pin(investigate(&red_run, options, values::limit(Some(budget)), context)).await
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
    line: RerunLine,
}

/// The suite's options on this machine, and the command that runs some of its tests.
async fn prepare(
    suite: &SelectedSuite<'_>,
    builder: &EnvBuilder<'_>,
    own: &StepResources,
) -> Result<(Options, RerunLine)> {
    let spec = suite.spec;
    let mut env = builder.build(&spec.env, None, &own.temp).await?;
    if spec.kind != SuiteKind::Pytest {
        spec.env.put_python_on_path(&mut env);
    }
    let settings = spec.resolve(&env)?;
    let mut options = settings.runner;
    suite.apply(&[], &mut options);
    let gpus = builder.gpus(&spec.env, &env).await?;
    RunGpus::default().give(&gpus, &settings.requirement.hardware, &mut options);
    let line = spec.rerun_line(&options, &spec.portable_arguments(&options.work), &env);
    Ok((options, line))
}

async fn investigate(
    red: &RedRun<'_>,
    options: Options,
    budget: Option<Duration>,
    context: &Context,
) -> Result<Answer> {
    let RedRun { results, evidence, .. } = red;
    let seconds = |time: f64| Duration::try_from_secs_f64(time).ok();
    let began = results.started.filter(|_| results.parts.is_empty());
    let began = began.and_then(|run| UNIX_EPOCH.checked_add(seconds(run + evidence.suite.start)?));
    let files = WrittenFiles::new(red.folder, began.zip(seconds(evidence.suite.duration))).await;
    let moved = files.of_red_run();
    if !moved.is_empty() {
        let (names, folder) = (some_of(&moved, MAX_NAMED, ", "), files::FOLDER);
        context
            .console
            .notice(&format!("What that run wrote waits in {folder} meanwhile: {names}"));
    }

    let tests = evidence.predecessors();
    let suspects = tests.iter().filter(|id| evidence.test.suspects.contains(id)).cloned().collect();
    let candidates = Candidates { suspects, tests, files: evidence.other_files() };
    let mut runner = TrialRunner::new(options, evidence, files, budget, context)?;
    let finding = search::search(&candidates, async |before| runner.try_after(before).await).await;
    let (error, alone, folder) = (runner.error.take(), runner.alone.take(), runner.files.restore());
    runner.close().await;
    error.map_or(Ok(()), Err)?;
    context.cancellable(async { Ok(()) }).await?;

    let mut remarks = remarks_on(&finding, evidence);
    remarks.extend(alone.map(|how| format!("Alone it ends in another way: {how}")));
    remarks
        .extend(folder.map(|folder| format!("Files that the tests wrote were moved to {folder}.")));
    let Finding { verdict, after, processes, .. } = finding;
    let tests = shell_words::join(after.iter().chain([&evidence.test.id]));
    let command = format!("{} {tests}{}", red.line.before, red.line.after);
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
