//! `gpu-test`: runs a Python ML project's tests on GPU machines, in CI or on a laptop.
//!
//! The modules are layers that import one way only. `docs/architecture.md` lists them in order.

mod base;
mod cli;
mod commands;
mod config;
mod console;
mod context;
mod environment;
mod host;
mod pipeline;
mod repository;
mod settings;
mod stages;
mod store;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    base::os::with_large_stack(run)
}

#[tokio::main(flavor = "current_thread")]
async fn run() -> ExitCode {
    match cli::Cli::try_parse() {
        Ok(cli) => commands::dispatch(cli.command).await.into(),
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        Err(help) => commands::print_help(&help).into(),
    }
}
