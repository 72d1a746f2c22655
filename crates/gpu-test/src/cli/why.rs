//! The subcommand `why`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{DEFAULT_OUT, SetupArgs};
use crate::base::values;

#[derive(Args)]
pub(crate) struct WhyArgs {
    /// The id of a test that failed or was flaky
    pub(crate) test: String,
    /// The results folder of that run, which is left as it is
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub(crate) out: PathBuf,
    /// The suite or variant, if the test failed in several [default: the first]
    #[arg(long)]
    pub(crate) suite: Option<String>,
    /// Stop searching after this long, and say what is known; 0 is no limit
    #[arg(long, value_name = "T", value_parser = values::time, default_value = "30m")]
    pub(crate) budget: Duration,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten, next_help_heading = "Environment and set-up")]
    pub(crate) setup: SetupArgs,
    /// Skip the set-up steps; the environment is still activated
    #[arg(long, help_heading = "Environment and set-up")]
    pub(crate) no_setup: bool,
}
