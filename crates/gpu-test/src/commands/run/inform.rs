//! `gpu-test run -- --collect-only`, and pytest's other options that run no test. pytest's own output
//! is the answer, so no report is written.

use gpu_test_env::Environment;
use gpu_test_process::Exit;
use gpu_test_runner::{Work, run_plain_pytest};

use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::cli::RunArgs;
use crate::context::Context;
use crate::environment::EnvBuilder;
use crate::settings::{RunSettings, informing_option};
use crate::stages::select::{self, SelectedSuite};
use crate::stages::setup::{StepResources, StepRunner};
use crate::store::{History, LogFile};

/// pytest's exit statuses.
const USAGE_ERROR: Exit = Exit::Code(4);
const NO_TESTS: Exit = Exit::Code(5);

pub(super) async fn main(args: RunArgs, context: &Context) -> Result<()> {
    let console = &context.console;
    let option = informing_option(&args).unwrap_or_default().to_owned();
    if args.shard.is_some() || args.is_planned() {
        return Err(Failure::usage(format!("{option} runs no tests, so there are none to divide")));
    }
    let spec = context.cancellable(super::load_project(args, &mut None, context)).await?;
    let settings =
        RunSettings::resolve(&spec, spec.environments(Environment::inherited(), console)?)?;
    let history = History::default();
    let mut suites = context.cancellable(select::select(&settings, &history, console)).await?;
    suites.retain(|it| {
        it.decision.skip_reason().is_none() && it.spec.before_setup.runner.work == Work::Pytest
    });
    if suites.is_empty() {
        return Err(Failure::usage(format!("no chosen suite can use `{option}`")));
    }
    if ["-h", "--help", "-V", "--version"].contains(&option.as_str()) {
        suites.truncate(1);
    }

    let builder = EnvBuilder::new(&settings.env, console);
    let steps = StepRunner::new(context, &builder, LogFile::None);
    let shared = StepResources::new()?;
    let asking = async {
        steps.begin(settings.setup_script.as_deref(), &settings.env, &shared).await?;
        steps.run_steps(&settings.env, &shared).await?;
        let mut exits = Vec::new();
        for suite in &suites {
            let own = StepResources::new()?;
            let exit = ask(suite, &builder, &steps, &own, context).await;
            own.stop_servers().await;
            exits.push(exit?);
        }
        Ok(exits)
    };
    let exits: Result<Vec<Exit>> = Box::pin(asking).await;
    shared.stop_servers().await;
    let exits = exits?;
    match exits.iter().find(|exit| ![Exit::Code(0), NO_TESTS].contains(exit)) {
        Some(&USAGE_ERROR) => Err(Failure::usage("pytest could not start")),
        Some(exit) => Err(Failure::new(Fault::Project, format!("pytest ended with {exit}"))),
        None if exits.contains(&Exit::Code(0)) => Ok(()),
        None => Err(Failure::new(Fault::Project, "no tests were collected")),
    }
}

async fn ask(
    suite: &SelectedSuite<'_>,
    builder: &EnvBuilder<'_>,
    steps: &StepRunner<'_>,
    own: &StepResources,
    context: &Context,
) -> Result<Exit> {
    steps.run_steps(&suite.spec.env, own).await?;
    let env = context.cancellable(builder.build(&suite.spec.env, None, &own.temp)).await?;
    let mut options = suite.spec.resolve(&env)?.runner;
    suite.apply(&[], &mut options);
    context.console.notice(&format!("Suite {}", suite.spec.title));
    let mut output = Vec::new();
    let running = async {
        let exit = run_plain_pytest(&options, |bytes| output.extend_from_slice(bytes)).await;
        exit.or_fail_with(Fault::Usage, "cannot start pytest")
    };
    let exit = context.cancellable(running).await?;
    context.console.data(String::from_utf8_lossy(&output).trim_end());
    Ok(exit)
}
