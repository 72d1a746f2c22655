//! `gpu-test run`: gets the project and its configuration, and hands them to the pipeline.

mod dry_run;
mod inform;
mod outline;

use crate::base::error::{Fault, OrFail, Result};
use crate::base::values;
use crate::cli::{DEFAULT_OUT, RunArgs};
use crate::console::Console;
use crate::context::Context;
use crate::pipeline;
use crate::settings::{RunSpec, informing_option, load_config, take_failed};
use crate::stages::checkout;
use crate::store::{Failures, ResultsFolder};

/// Returns the exit code. `args` is an error if the Action's inputs are wrong, which gets a report too.
/// With `shard_artifact_labels`, the results are also uploaded for `merge`.
pub(super) async fn main(args: Result<RunArgs>, shard_artifact_labels: Option<Vec<String>>) -> u8 {
    let args = match args {
        Ok(args) if args.dry_run => return super::without_reports(dry_run::main, args).await,
        Ok(args) if informing_option(&args).is_some() => {
            return super::heeding_signals(inform::main, args).await;
        }
        args => args,
    };
    let resumed = args.as_ref().ok().and_then(|args| args.resume.clone());
    let console = Console::new(args.as_ref().is_ok_and(|args| args.verbose));
    let out = args.as_ref().map_or_else(|_| DEFAULT_OUT.into(), |args| args.out.clone());
    let running = async |context: &Context| {
        // The pipeline takes the folder over only after this, since a checkout would delete it.
        let mut failures = None;
        let loading = async { load_project(args?, &mut failures, context).await };
        let spec = context.cancellable(loading).await;
        let finished = pipeline::run(spec, &out, resumed.as_deref(), failures, context).await?;
        match shard_artifact_labels {
            Some(labels) => finished.upload_part(&labels, context).await,
            None => Ok(finished),
        }
    };
    super::with_reports(running, &out, console).await
}

/// Sets `failures` to what `--only-failed` names, even if the rest then turns out to be wrong.
async fn load_project(
    mut args: RunArgs,
    failures: &mut Option<Failures>,
    context: &Context,
) -> Result<RunSpec> {
    if args.project.checkout {
        let project = args.project.directory.clone().unwrap_or_default();
        ResultsFolder::check_unused(&project.join(&args.out))?;
    }
    // The file's own deadline is not known yet.
    let limit = values::limit(args.deadline).filter(|_| !args.dry_run);
    context.set_deadline(limit);
    checkout::enter(&args.project, limit, &context.console).await?;
    let mut failed = None;
    if let Some(folder) = &args.only_failed {
        let unreadable = format!("--only-failed cannot use {}", folder.display());
        let hint = "give it one results folder; `gpu-test merge` joins those of several shards";
        let earlier = Failures::read(folder).or_fail_with(Fault::Usage, unreadable);
        let earlier = earlier.map_err(|failure| failure.with_hint(hint))?;
        failed = Some(take_failed(failures.insert(earlier).0.clone(), &mut args)?);
    }
    let config = load_config(&args.setup.environment)?;
    RunSpec::new(args, config, failed)
}
