//! The flags of `gpu-test run`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, FromArgMatches};
use gpu_test_ci::Slice;
use gpu_test_runner::{Shard, Share};

use super::require::VersionFlags;
use super::{DEFAULT_OUT, HistoryFlag, ProjectFlags, SetupArgs};
use crate::base::values::{self, Isolate, Order, Timeout};
use crate::host;

const MAX_SHARDS: usize = 1024;

#[derive(Args)]
#[command(after_help = "A time T is seconds, or has a unit: 90s, 20m, 1h30m.")]
#[allow(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct RunArgs {
    /// Run only these files, folders or test ids, in the suites that hold them
    #[arg(value_name = "TEST")]
    pub(crate) tests: Vec<String>,
    /// Where the reports and logs go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub(crate) out: PathBuf,
    /// Label the results with a device
    #[arg(long, value_name = "LABEL")]
    pub(crate) device: Option<String>,
    /// Label the results with a CI job
    #[arg(long, value_name = "LABEL")]
    pub(crate) job: Option<String>,
    /// Show every test, and how each worker was started
    #[arg(short, long)]
    pub(crate) verbose: bool,

    /// Show what would run, and why; check nothing out, set nothing up and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    #[command(flatten, next_help_heading = "Environment and set-up")]
    pub(crate) setup: SetupArgs,
    /// Skip the set-up steps and the caches; the environment is still activated
    #[arg(long, help_heading = "Environment and set-up")]
    pub(crate) no_setup: bool,

    #[command(flatten, next_help_heading = "Requirements")]
    pub(crate) versions: VersionFlags,

    #[command(flatten, next_help_heading = "Choosing suites")]
    pub(crate) selection: Selection,

    /// Apply `when-changed`, comparing with the merge base with this [default: the CI event's base]
    #[arg(long, value_name = "REV", help_heading = "Choosing suites")]
    pub(crate) base: Option<String>,

    /// Reuse the passes in this results folder, also a killed run's, if nothing has changed
    #[arg(long, value_name = "DIR", help_heading = "Running again")]
    pub(crate) resume: Option<PathBuf>,
    /// Run only what failed or never finished in this results folder, whatever has changed
    #[arg(long, value_name = "DIR", conflicts_with_all = ["resume", "tests", "shard", "plan"], help_heading = "Running again")]
    pub(crate) only_failed: Option<PathBuf>,

    /// Limit one test, one file's import and the interpreter's exit; auto learns limits from the history
    #[arg(long, value_name = "T|auto", value_parser = values::timeout, help_heading = "Running")]
    pub(crate) timeout: Option<Timeout>,
    /// Limit the whole run
    #[arg(long, value_name = "T", value_parser = values::time, help_heading = "Running")]
    pub(crate) deadline: Option<Duration>,
    /// Try a failed test up to N more times, each in a new process
    #[arg(long, value_name = "N", value_parser = values::count, help_heading = "Running")]
    pub(crate) retries: Option<u32>,
    /// Stop at the first failure
    #[arg(long, help_heading = "Running")]
    pub(crate) fail_fast: bool,
    /// Run this many workers at once; auto is one for each CPU
    #[arg(short = 'j', long, value_name = "N|auto", value_parser = values::workers, help_heading = "Running")]
    pub(crate) workers: Option<NonZeroUsize>,
    /// Start as many workers as fit, each with N GPUs; a fraction shares a card
    #[arg(long, value_name = "N", value_parser = values::share, help_heading = "Running")]
    pub(crate) gpus_per_worker: Option<Share>,
    /// Give each file, or each test, a process of its own
    #[arg(long, value_name = values::choices::<Isolate>().join("|"), value_parser = values::choice::<Isolate>, help_heading = "Running")]
    pub(crate) isolate: Option<Isolate>,
    /// Run the Kth of N parts; auto asks GitLab, Buildkite, Azure, CircleCI or a Slurm array
    #[arg(long, value_name = "K/N|auto", value_parser = parse_shard, help_heading = "Running")]
    pub(crate) shard: Option<Shard>,
    /// With likely-failures, run what failed last time first, and then the changed test files
    #[arg(long, value_name = values::choices::<Order>().join("|"), value_parser = values::choice::<Order>, help_heading = "Running")]
    pub(crate) order: Option<Order>,
    /// Measure and report coverage, with the project's coverage.py
    #[arg(short, long, help_heading = "Running")]
    pub(crate) coverage: bool,

    #[command(flatten, next_help_heading = "Running")]
    pub(crate) history: HistoryFlag,
    /// Be a job of this plan, which `plan --json` printed, and use its history
    #[arg(long, value_name = "FILE", help_heading = "Running")]
    pub(crate) plan: Option<PathBuf>,
    /// The Action's input `plan`, which holds the plan itself.
    #[arg(skip)]
    pub(crate) plan_text: Option<String>,

    #[command(flatten, next_help_heading = "Checkout")]
    pub(crate) project: ProjectFlags,

    /// Added to the arguments of each `pytest` suite
    #[arg(last = true, value_name = "PYTEST_ARGS", help_heading = "Arguments")]
    pub(crate) pytest_args: Vec<String>,
    /// The debugger's options, once they have been taken out of `pytest_args`.
    #[arg(skip)]
    pub(crate) debugger_args: Vec<String>,
}

impl RunArgs {
    /// As for `gpu-test run` with no argument.
    pub(crate) fn plain() -> Self {
        let matches = Self::augment_args(clap::Command::new("run")).get_matches_from(["run"]);
        Self::from_arg_matches(&matches).expect("no argument of `run` is required")
    }

    /// Whether this is a job of a plan, which comes from `--plan` or from the Action's input.
    pub(crate) fn is_planned(&self) -> bool {
        self.plan.is_some() || self.plan_text.is_some()
    }
}

#[derive(Args, Default)]
pub(crate) struct Selection {
    /// Run only these suites, or variants such as 'unit (backend=fused)'
    #[arg(short, long, value_name = "SUITE", num_args = 1..)]
    pub(crate) include: Vec<String>,
    /// Leave these suites or variants out
    #[arg(short = 'x', long, value_name = "SUITE", num_args = 1..)]
    pub(crate) exclude: Vec<String>,
    /// Start with this suite
    #[arg(short, long, value_name = "SUITE")]
    pub(crate) first: Option<String>,
    /// End with this suite
    #[arg(short, long, value_name = "SUITE")]
    pub(crate) last: Option<String>,
    /// Run the suites that `skip-on-os` leaves out on this system
    #[arg(long, alias = "ignore-win-blacklist")]
    pub(crate) ignore_skip_on_os: bool,
}

impl Selection {
    pub(crate) fn chooses(&self) -> bool {
        let Self { include, exclude, first, last, .. } = self;
        !include.is_empty() || !exclude.is_empty() || first.is_some() || last.is_some()
    }
}

/// Parses `K/N`, or for `auto` reads the CI host's variables.
fn parse_shard(text: &str) -> Result<Shard, String> {
    let (number, count) = if text.trim() == "auto" {
        let slice = Slice::detect(host::variable).map_err(|error| error.to_string())?.ok_or(
            "this job is not one of several: none of SLURM_ARRAY_TASK_ID, CI_NODE_INDEX (GitLab), \
             BUILDKITE_PARALLEL_JOB, SYSTEM_JOBPOSITIONINPHASE (Azure) and CIRCLE_NODE_INDEX is set; \
             give K/N",
        )?;
        (slice.number, slice.count)
    } else {
        values::k_of_n(text).ok_or("expected K/N, such as 1/4, or auto")?
    };
    if !(1..=MAX_SHARDS).contains(&count) {
        return Err(format!("there can be from 1 to {MAX_SHARDS} shards"));
    }
    Shard::new(number, count).ok_or_else(|| format!("the shards are 1/{count} to {count}/{count}"))
}
