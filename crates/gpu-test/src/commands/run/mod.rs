//! `gpu-test run`: gets the project and its configuration, and hands them to the pipeline.

mod dry_run;
mod outline;

use futures_util::FutureExt;

use crate::base::error::Result;
use crate::base::values;
use crate::cli::{DEFAULT_OUT, RunArgs};
use crate::console::Console;
use crate::context::Context;
use crate::settings::{RunSpec, load_config};
use crate::stages::checkout;
use crate::store::ResultsFolder;
use crate::{pipeline, repository};

/// Returns the exit code. `args` is an error if the Action's inputs are wrong, which gets a report too.
/// With `shard_artifact_labels`, the results are also uploaded for `merge`.
pub(super) async fn main(args: Result<RunArgs>, shard_artifact_labels: Option<Vec<String>>) -> u8 {
    let args = match args {
        Ok(args) if args.dry_run => return super::without_reports(dry_run::main, args).await,
        args => args,
    };
    let console = Console::new(args.as_ref().is_ok_and(|args| args.verbose));
    let out = args.as_ref().map_or_else(|_| DEFAULT_OUT.into(), |args| args.out.clone());
    let running = async |context: &Context| {
        // The pipeline takes the folder over only after this, since a checkout would delete it.
        let spec = context.cancellable(async { load_project(args?, context).await }).await;
        let finished = pipeline::run(spec, &out, context).await?;
        match shard_artifact_labels {
            Some(labels) => finished.upload_part(&labels, context).await,
            None => Ok(finished),
        }
    };
    super::with_reports(running, &out, console).await
}

async fn load_project(args: RunArgs, context: &Context) -> Result<RunSpec> {
    if args.project.checkout {
        let project = args.project.directory.clone().unwrap_or_default();
        ResultsFolder::check_unused(&project.join(&args.out))?;
    }
    // The file's own deadline is not known yet.
    let limit = values::limit(args.deadline).filter(|_| !args.dry_run);
    context.set_deadline(limit);
    checkout::enter(&args.project, limit, &context.console).await?;
    let config = load_config(&args.setup.environment)?;
    let mut spec = RunSpec::new(args, config)?;
    spec.tree_is_clean =
        context.bounded(repository::is_clean(&spec.own_files()).map(Ok)).await.unwrap_or(false);
    Ok(spec)
}
