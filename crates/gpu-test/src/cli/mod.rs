//! The command line, as clap's structs. Their doc comments are the help, and the manual's reference
//! is generated from that.
//!
//! Only `settings/` and `commands/` read these structs. The flags of a small subcommand are at the
//! end of this file.

mod checkout;
mod coverage;
mod environment;
mod merge;
mod plan;
mod require;
mod run;
mod upload;
mod why;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

pub(crate) use self::checkout::{CheckoutArgs, CheckoutFlags, ProjectFlags};
pub(crate) use self::coverage::{CombineArgs, CoverageCommand, DataFlags, ReportArgs, ReportFlags};
pub(crate) use self::environment::{EnvArgs, EnvironmentFlags, SetupArgs};
pub(crate) use self::merge::MergeArgs;
pub(crate) use self::plan::{PlanArgs, SizeFlags};
pub(crate) use self::require::{CheckArgs, RequireFlags};
pub(crate) use self::run::{RunArgs, Selection};
pub(crate) use self::upload::{
    ArtifactFlags, CodecovFlags, FlagcicdFlags, UploadArgs, UploadCommand,
};
pub(crate) use self::why::WhyArgs;
use crate::base::{PROBE_CHILD, values};

pub(crate) const DEFAULT_OUT: &str = "gpu-test-results";

#[derive(Parser)]
#[command(name = "gpu-test", version, about, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the suites in gpu-test.yml, or else pytest in the current folder
    Run(Box<RunArgs>),
    /// Restore or save files in the GitHub Actions cache
    Cache(CacheArgs),
    /// List the files that a branch, a push or a pull request changed
    Changes(ChangesArgs),
    /// Tell whether this machine and its packages meet requirements
    Check(Box<CheckArgs>),
    /// Make a directory a fresh clone of one commit, retrying what fails
    Checkout(CheckoutArgs),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Combine coverage.py's data, and report on it
    #[command(subcommand)]
    Coverage(CoverageCommand),
    /// Print the environment that tests get, or run a command in it
    Env(EnvArgs),
    /// Write a gpu-test.yml and a GitHub workflow for the project in the current folder
    Init,
    /// Join the results of shards and jobs into one report, with one verdict
    Merge(Box<MergeArgs>),
    /// Say which suites are worth running, as a matrix of jobs
    Plan(Box<PlanArgs>),
    /// List the GPUs, and check that each one works
    Probe(ProbeArgs),
    /// What `probe` starts to load the driver
    #[command(name = PROBE_CHILD, hide = true)]
    ProbeChild { task: String },
    /// Print the JSON Schema of gpu-test.yml, for editors
    Schema,
    /// Run the set-up that comes before all suites, and no tests
    Setup(SetupArgs),
    /// Send a results folder on, without running its tests again
    Upload {
        #[command(subcommand)]
        service: Box<UploadCommand>,
    },
    /// Find out whether a test fails alone, at random, or after certain others
    Why(Box<WhyArgs>),
    /// What the GitHub Action's launcher calls
    #[command(hide = true)]
    Action { step: ActionStep },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ActionStep {
    Main,
    Post,
}

#[derive(Args)]
pub(crate) struct HistoryFlag {
    /// Keep durations and outcomes in this file [default: the Actions cache, if there is one]
    #[arg(id = "history", long, value_name = "FILE")]
    pub(crate) file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Direction {
    Restore,
    Save,
}

#[derive(Args)]
pub(crate) struct CacheArgs {
    /// Whether to fetch the files, or to store them
    pub(crate) direction: Direction,
    /// The files and folders of one cache [default: each entry of `cache` in gpu-test.yml]
    #[arg(value_name = "PATH")]
    pub(crate) paths: Vec<String>,
    /// A change in these files asks for a new cache
    #[arg(long, value_name = "PATTERN", requires = "paths")]
    pub(crate) key_files: Vec<String>,
    /// Caches whose keys differ share nothing
    #[arg(long, value_name = "TEXT", requires = "paths")]
    pub(crate) key: Option<String>,
    /// Try again when nothing has moved for this long [default: 60s]
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(crate) stall_limit: Option<Duration>,
    #[command(flatten, next_help_heading = "Reading gpu-test.yml")]
    pub(crate) environment: EnvironmentFlags,
}

#[derive(Args)]
#[command(
    after_help = "When the changes cannot be found out, the list is `**` and `changed` is true."
)]
pub(crate) struct ChangesArgs {
    /// Compare with the merge base with this [default: the CI event's base, or the default branch]
    #[arg(long, value_name = "REV")]
    pub(crate) base: Option<String>,
    /// What to compare [default: the commit in CI, the working tree elsewhere]
    #[arg(long, value_name = "REV")]
    pub(crate) head: Option<String>,
    /// List the files that match, as in GitHub's `paths:`; `!PATTERN` takes files away
    #[arg(long, value_name = "PATTERN")]
    pub(crate) filter: Vec<String>,
    /// List the files in whose path this regular expression is found
    #[arg(long, value_name = "RE")]
    pub(crate) regex: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
#[command(after_help = "Having no GPU is no error. A sick GPU or driver exits with 3.")]
pub(crate) struct ProbeArgs {
    /// Print one JSON object
    #[arg(long)]
    pub(crate) json: bool,
    /// Call it a hang when one step takes longer [default: 30s, or 3m through torch]
    #[arg(long, value_name = "T", value_parser = values::time_limit)]
    pub(crate) deadline: Option<Duration>,
    /// The variable that selects GPUs; any but the default means another vendor than NVIDIA
    #[arg(long, value_name = "NAME", default_value = "CUDA_VISIBLE_DEVICES", value_parser = values::variable_name)]
    pub(crate) visibility_variable: String,
    /// The interpreter whose torch finds other vendors' GPUs [default: $PYCMD, then the active one]
    #[arg(short, long, value_name = "PY")]
    pub(crate) python: Option<String>,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn lacking_help(command: &clap::Command) -> Vec<String> {
        let name = command.get_name();
        let bare = command.get_arguments().filter(|arg| arg.get_help().is_none());
        let mut lacking: Vec<_> = bare.map(|arg| format!("{name}: {}", arg.get_id())).collect();
        if command.get_about().is_none() {
            lacking.push(name.to_owned());
        }
        let visible = command.get_subcommands().filter(|command| !command.is_hide_set());
        lacking.extend(visible.flat_map(lacking_help));
        lacking
    }

    #[test]
    fn every_command_flag_and_argument_has_a_help_text() {
        assert_eq!(lacking_help(&Cli::command()), [""; 0]);
    }
}
