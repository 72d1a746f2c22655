//! `gpu-test run`: gets the project and its configuration, and hands them to the pipeline.

mod dry_run;
mod outline;

use std::rc::Rc;

use crate::base::error::Result;
use crate::base::values;
use crate::cli::{DEFAULT_OUT, RunArgs};
use crate::console::Console;
use crate::context::Context;
use crate::settings::{RunSpec, load_config};
use crate::stages::checkout;
use crate::{pipeline, repository};

/// Returns the exit code. `args` is an error if the Action's inputs are wrong, which gets a report too.
/// With `shard_artifact_labels`, the results are also uploaded for `merge`.
pub(super) async fn main(args: Result<RunArgs>, shard_artifact_labels: Option<Vec<String>>) -> u8 {
    let args = match args {
        Ok(args) if args.dry_run => return super::without_reports(dry_run::main, args).await,
        args => args,
    };
    let console = Rc::new(Console::new(args.as_ref().is_ok_and(|args| args.verbose)));
    let out = args.as_ref().map_or_else(|_| DEFAULT_OUT.into(), |args| args.out.clone());
    let running = async {
        let context = Context::new(&console)?;
        // The pipeline starts the journal only after this, since a checkout would delete it.
        let spec = context.cancellable(async { load_project(args?, &console).await }).await;
        let finished = pipeline::run(spec, &out, &context).await?;
        match shard_artifact_labels {
            Some(labels) => finished.upload_part(&labels, &out, &context).await,
            None => Ok(finished),
        }
    };
    pipeline::announce(Box::pin(running).await, &out, &console)
}

async fn load_project(args: RunArgs, console: &Console) -> Result<RunSpec> {
    checkout::enter(&args.project, values::limit(args.deadline), console).await?;
    let config = load_config(&args.setup.environment)?;
    let mut spec = RunSpec::new(args, config)?;
    spec.tree_is_clean = repository::is_clean(&spec.own_files()).await;
    Ok(spec)
}
