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
use std::time::Duration;

use clap::Parser;

/// How long the program's end waits for threads that are removing their temporary files.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(1);

fn main() -> ExitCode {
    gpu_test_process::limits::raise_open_files();
    base::os::with_large_stack(run)
}

fn run() -> ExitCode {
    let command = match cli::Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(mistake) if mistake.use_stderr() => mistake.exit(),
        Err(help) => return commands::print_help(&help).into(),
    };
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let code = runtime.block_on(commands::dispatch(command));
            runtime.shutdown_timeout(SHUTDOWN_LIMIT);
            code.into()
        }
        Err(error) => commands::cannot_start(error).into(),
    }
}
