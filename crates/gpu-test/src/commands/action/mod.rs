//! The two steps of the GitHub Action. The main one turns its inputs into another subcommand.

mod inputs;
mod post;

pub(super) use self::post::post;
use super::{checkout, merge, plan, run, without_reports};
use crate::cli::Command;
use crate::settings::{informing_option, shard_artifact_labels};

/// Returns the exit code.
pub(super) async fn main() -> u8 {
    match inputs::command() {
        Ok(Command::Run(args)) if args.dry_run || informing_option(&args).is_some() => {
            run::main(Ok(*args), None).await
        }
        Ok(Command::Run(args)) => {
            let out = args.project.directory.clone().unwrap_or_default().join(&args.out);
            let labels = shard_artifact_labels(&args);
            run::main(post::save_state(&out).map(|()| *args), labels).await
        }
        Ok(Command::Merge(args)) => merge::main(&args).await,
        Ok(Command::Plan(args)) => plan::main(Ok(*args)).await,
        Ok(Command::Checkout(args)) => {
            let code = without_reports(checkout::main, args).await;
            super::set_status_output(code)
        }
        Ok(_) => unreachable!("the input `command` allows no other subcommand"),
        // Inputs that cannot be read still get outputs, and in a run a report.
        Err(failure) if inputs::is_plan() => plan::main(Err(failure)).await,
        Err(failure) => run::main(Err(failure), None).await,
    }
}
