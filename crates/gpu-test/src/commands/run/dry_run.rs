//! `gpu-test run --dry-run`: makes the decisions of a run, and shows them instead of acting on them.

use gpu_test_env::Environment;
use gpu_test_runner::{Isolation, Options, Share};
use humantime::format_duration;

use super::outline::Outline;
use crate::base::error::Result;
use crate::base::words::count;
use crate::cli::RunArgs;
use crate::console::Console;
use crate::context::Context;
use crate::environment::{EnvBuilder, TempResources};
use crate::repository;
use crate::settings::{CacheSettings, RunSettings, StepSettings, StepSpec};
use crate::stages::select::{self, Decision, SelectedSuite, ShardShare};
use crate::stages::upload::{ResultsKind, Uploads};
use crate::store::{HistoryStore, Plan};

pub(super) async fn main(mut args: RunArgs, context: &Context) -> Result<()> {
    let console = &context.console;
    let would_check_out = std::mem::take(&mut args.project.checkout);
    let spec = super::load_project(args, &mut None, context).await?;
    let environments = spec.environments(Environment::inherited(), console)?;
    let uploads = Uploads::new(&environments.whole, ResultsKind::of_run(&spec))?;
    let settings = RunSettings::resolve(&spec, environments)?;
    let store = HistoryStore::open(&spec.history);
    let history = match &settings.plan {
        Some(source) => Plan::load(source)?.history(repository::commit().await.as_deref()).await?,
        None => store.load(console).await,
    };
    let mut suites = select::select(&settings, &history, console).await?;
    for suite in suites.iter_mut().filter(|suite| runs(suite)) {
        let empty_share = suite.share.as_ref().filter(|share| share.is_empty());
        if let Some((_, description)) = empty_share.and_then(ShardShare::division) {
            suite.decision = Decision::Skipped(description);
        }
    }
    let running: Vec<_> = suites.iter().filter(|suite| runs(suite)).collect();
    running.iter().try_for_each(|suite| suite.spec.check_arguments())?;
    validate_ready_suites(&settings, &running, console).await?;

    let mut outline = Outline::new(console);
    outline.heading("Run");
    if would_check_out {
        outline.row("checkout", "not made; this shows the files as they are");
    }
    describe_run(&settings, &mut outline);
    outline.rows("history", store.describe());
    if !running.is_empty() {
        outline.rows("cache", settings.caches.iter().map(describe_cache));
        outline.rows("set-up", &settings.setup_script);
        outline.rows("set-up", settings.env.steps().map(StepSpec::commands));
    }
    outline.rows("upload", uploads.iter().flat_map(Uploads::describe));
    for name in spec.all_suite_names() {
        let mut variants = suites.iter().filter(|suite| suite.spec.name == name).peekable();
        if variants.peek().is_none() {
            outline.heading(&format!("Suite {name} is left out: it is not among those chosen"));
        }
        for suite in variants {
            describe_suite(suite, &mut outline)?;
        }
    }
    outline.heading(&format!("Dry run: {} of {} would run", running.len(), suites.len()));
    console.data(&outline.text());
    Ok(())
}

fn runs(suite: &SelectedSuite<'_>) -> bool {
    suite.decision.skip_reason().is_none()
}

/// Fails for a missing folder, variable or interpreter, but only where no set-up could provide it.
async fn validate_ready_suites(
    settings: &RunSettings,
    running: &[&SelectedSuite<'_>],
    console: &Console,
) -> Result<()> {
    if let Some(script) = settings.setup_script.as_ref().filter(|_| !running.is_empty()) {
        return StepSettings::for_script(script, settings.env.workspace()).map(drop);
    }
    let builder = EnvBuilder::new(&settings.env, console);
    let ready =
        running.iter().take_while(|suite| !settings.env.has_steps() && !suite.spec.env.has_steps());
    // Activating a conda environment would run its scripts.
    for suite in ready.filter(|suite| !suite.spec.env.names_conda()) {
        let env = builder.build(&suite.spec.env, None, &TempResources::new()?).await?;
        suite.spec.validate(&env)?;
        suite.spec.requirement(&env)?;
    }
    Ok(())
}

fn describe_run(settings: &RunSettings, outline: &mut Outline<'_>) {
    let path = settings.env.config_path().to_string_lossy();
    outline.row("config", if path.is_empty() { "none" } else { &path });
    outline.rows("platform", settings.env.platform());
    outline.rows("shard", settings.shard.as_ref().map(ToString::to_string));
    let mut limits =
        Vec::from_iter(settings.deadline.map(|time| format!("deadline {}", format_duration(time))));
    if settings.fail_fast {
        limits.push("fail-fast".into());
    }
    outline.row("limits", &limits.join(", "));
    outline.row("results", &settings.out.to_string_lossy());
}

fn describe_cache(cache: &CacheSettings) -> String {
    match cache.entry() {
        Ok(entry) => format!("{}, as {}", cache.paths.join(", "), entry.key()),
        Err(error) => format!("{}, not used, for want of a key: {error}", cache.paths.join(", ")),
    }
}

fn describe_suite(suite: &SelectedSuite<'_>, outline: &mut Outline<'_>) -> Result<()> {
    let spec = suite.spec;
    let (verb, reason) = match &suite.decision {
        Decision::Skipped(reason) => ("is skipped", reason.as_str()),
        Decision::Needed(reason) => ("runs", reason.as_str()),
        Decision::Runs(reason) => ("runs", *reason),
    };
    outline.heading(&format!("Suite {} {verb}: {reason}", spec.title));
    if !runs(suite) {
        return Ok(());
    }
    let env = spec.env.before_setup()?;
    let mut settings = spec.resolve(env)?;
    suite.apply(&[], &mut settings.runner);

    outline.rows("set-up", spec.env.steps().map(StepSpec::commands));
    outline
        .rows("command", spec.preview_commands(&settings.runner.work, |word| outline.quote(word))?);
    let selection = &settings.runner.selection;
    outline.rows("only", &selection.only);
    if !selection.without.is_empty() {
        outline.row("without", &count(selection.without.len(), "finished test"));
    }
    outline.row("junit", &settings.runner.junit.join(", "));
    outline.row("folder", &spec.env.preview_folder()?);
    outline.row("python", &spec.env.preview_python()?);
    let assignment = |name: &String| match env.shown_value(name) {
        Some(value) if value.contains("${") => format!("{name}={value}"),
        Some(value) => format!("{name}={}", outline.quote(&value)),
        None => format!("{name}, set outside the file"),
    };
    let mut assignments: Vec<_> = env.declared.iter().map(assignment).collect();
    assignments.sort();
    outline.rows("env", assignments);
    let mut limits = limits(&settings.runner);
    limits.extend(settings.learns_limits.then(|| "timeout auto".into()));
    limits.extend(settings.max_gpus.map(|count| format!("max-gpus {count}")));
    outline.row("limits", &limits.join(", "));
    let mut required = settings.requirement.describe();
    if settings.requirement.skips_if_unmet && !required.is_empty() {
        required.push("or else it is skipped".into());
    }
    outline.row("requires", &required.join(", "));
    if let Some(share) = &suite.share {
        match share.division() {
            Some((_, description)) => outline.row("shard", &description),
            None => outline.row("shard", "its tests are divided once they are collected"),
        }
    }
    if settings.coverage.is_some() {
        outline.row("coverage", "measured");
    }
    Ok(())
}

fn limits(options: &Options) -> Vec<String> {
    let limits = [
        options.timeout.map(|time| format!("timeout {}", format_duration(time))),
        options.deadline.map(|time| format!("deadline {}", format_duration(time))),
        if options.retries > 0 { Some(format!("retries {}", options.retries)) } else { None },
        options.workers.map(|count| format!("workers {count}")),
        match options.gpus.per_worker {
            Some(Share::Whole(gpus)) => Some(format!("gpus-per-worker {gpus}")),
            Some(Share::OneAmong(workers)) => Some(format!("gpus-per-worker 1/{workers}")),
            _ => None,
        },
        match options.isolation {
            Isolation::File => Some("isolate file".into()),
            Isolation::Test => Some("isolate test".into()),
            _ => None,
        },
        options.max_restarts.map(|count| format!("max-restarts {count}")),
    ];
    limits.into_iter().flatten().collect()
}
