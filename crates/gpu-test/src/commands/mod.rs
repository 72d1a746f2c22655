//! One module for each subcommand. A subcommand imports no other, except that `action` calls those
//! that the GitHub Action can run.

mod action;
mod cache;
mod changes;
mod check;
mod checkout;
mod completions;
mod coverage;
mod env;
mod init;
mod merge;
mod plan;
mod probe;
mod run;
mod setup;
mod upload;
mod why;

use std::path::Path;
use std::rc::Rc;

use futures_util::FutureExt;
use gpu_test_report::Status;

use crate::base::error::{Failure, Fault, OrFail, Result};
use crate::cli::{ActionStep, Command};
use crate::console::Console;
use crate::context::Context;
use crate::pipeline::{self, Finished};
use crate::{config, host};

/// Runs a subcommand, and returns its exit code.
pub(crate) async fn dispatch(command: Command) -> u8 {
    match command {
        Command::Action { step: ActionStep::Main } => action::main().await,
        Command::Action { step: ActionStep::Post } => action::post().await,
        Command::Cache(args) => without_reports(cache::main, args).await,
        Command::Changes(args) => without_reports(changes::main, args).await,
        Command::Check(args) => without_reports(check::main, *args).await,
        Command::Checkout(args) => without_reports(checkout::main, args).await,
        Command::Completions { shell } => print(&completions::script(shell)),
        Command::Coverage(command) => without_reports(coverage::main, command).await,
        Command::Env(args) => without_reports(env::main, args).await,
        Command::Init => without_reports(init::main, ()).await,
        Command::Merge(args) => merge::main(&args).await,
        Command::Plan(args) => plan::main(Ok(*args)).await,
        Command::Probe(args) => without_reports(probe::main, args).await,
        Command::ProbeChild { task } => probe::child(&task),
        Command::Run(args) => run::main(Ok(*args), None).await,
        Command::Schema => print(&format!("{:#}", config::schema())),
        Command::Setup(args) => heeding_signals(setup::main, args).await,
        Command::Upload { service } => without_reports(upload::main, *service).await,
        Command::Why(args) => heeding_signals(why::main, *args).await,
    }
}

/// Runs a subcommand that writes no reports, prints its error, and returns the exit code. A signal
/// drops the subcommand's future, which ends the processes that it started.
async fn without_reports<A>(main: impl AsyncFnOnce(A, &Context) -> Result<()>, args: A) -> u8 {
    heeding_signals(async |args, context| context.cancellable(main(args, context)).await, args)
        .await
}

/// As [`without_reports`], for a subcommand that ends by itself on a signal.
async fn heeding_signals<A>(main: impl AsyncFnOnce(A, &Context) -> Result<()>, args: A) -> u8 {
    let console = Rc::new(Console::for_data());
    let context = match Context::new(&console) {
        Ok(context) => context,
        Err(failure) => return conclude(Err(failure), &console),
    };
    let mut outcome = main(args, &context).await;
    console.end_step();
    if outcome.is_ok() {
        outcome = context.cancellable(console.flush().map(Ok)).await;
    }
    let code = conclude(outcome, &console);
    context.flush_console().await;
    if code == 0 { 0 } else { context.cancel.exit_code().unwrap_or(code) }
}

/// Runs `run` or `merge`, whose reports go to `out`, and returns the exit code.
async fn with_reports(
    main: impl AsyncFnOnce(&Context) -> Result<Finished>,
    out: &Path,
    console: Console,
) -> u8 {
    let console = Rc::new(console);
    let context = match Context::new(&console) {
        Ok(context) => context,
        Err(failure) => return pipeline::announce(Err(failure), out, &console),
    };
    let code = pipeline::announce(Box::pin(main(&context)).await, out, &console);
    context.flush_console().await;
    code
}

/// Says that the machine has too little left for any subcommand. Returns the exit code.
pub(crate) fn cannot_start(error: std::io::Error) -> u8 {
    conclude(Err(Failure::of(Fault::Infrastructure, error)), &Console::for_data())
}

/// Prints the error of a subcommand, if it failed or its data was not written. Returns the exit code.
fn conclude(outcome: Result<()>, console: &Console) -> u8 {
    let Err(failure) = outcome.and_then(|()| console.check_data_written()) else { return 0 };
    console.error(&failure);
    failure.fault.exit_code()
}

/// On GitHub, sets the output `status` of a subcommand that has no results to take it from. Returns
/// the exit code, which says so if a success could not be reported.
fn set_status_output(exit_code: u8) -> u8 {
    let status = match exit_code {
        0 => Status::Passed,
        128.. => Status::Cancelled,
        _ => Status::Error,
    };
    let written =
        host::step().map_or(Ok(()), |step| step.set_output("status", &status.to_string()));
    if exit_code != 0 {
        return exit_code;
    }
    let written = written.or_fail_with(Fault::Infrastructure, "cannot set the output `status`");
    conclude(written, &Console::for_data())
}

/// For a subcommand that only prints. Returns the exit code.
fn print(text: &str) -> u8 {
    let console = Console::for_data();
    console.data(text.trim_end());
    conclude(Ok(()), &console)
}

/// Answers `--help` or `--version`. Returns the exit code.
pub(crate) fn print_help(help: &clap::Error) -> u8 {
    let console = Console::for_data();
    console.help(help);
    conclude(Ok(()), &console)
}
