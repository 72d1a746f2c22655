//! The flags of `gpu-test plan`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{HistoryFlag, ProjectFlags};
use crate::base::values;

#[derive(Args)]
#[command(after_help = "A time T is seconds, or has a unit: 90s, 20m, 1h30m.")]
pub(crate) struct PlanArgs {
    /// The configuration [default: gpu-test.yml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Plan for these entries of `platforms` [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(crate) platform: Vec<String>,
    /// Plan only these suites, whatever has changed
    #[arg(short, long, value_name = "SUITE", num_args = 1.., value_delimiter = ',')]
    pub(crate) include: Vec<String>,
    /// Leave these suites out
    #[arg(short = 'x', long, value_name = "SUITE", num_args = 1.., value_delimiter = ',')]
    pub(crate) exclude: Vec<String>,
    /// Apply `when-changed`, comparing with the merge base with this [default: the CI event's base]
    #[arg(long, value_name = "REV")]
    pub(crate) base: Option<String>,
    #[command(flatten)]
    pub(crate) size: SizeFlags,
    #[command(flatten)]
    pub(crate) history: HistoryFlag,
    /// Print one JSON object, for `run --plan` and `merge --plan`
    #[arg(long)]
    pub(crate) json: bool,

    #[command(flatten, next_help_heading = "Checkout")]
    pub(crate) project: ProjectFlags,
}

#[derive(Args)]
pub(crate) struct SizeFlags {
    /// Divide each suite into this many shards
    #[arg(long, value_name = "N", value_parser = values::shard_count, conflicts_with = "target_duration")]
    pub(crate) shards: Option<u32>,
    /// Divide each suite into as many shards as end within this time, going by the history
    #[arg(long, value_name = "T", value_parser = values::positive_time)]
    pub(crate) target_duration: Option<Duration>,
    /// Give no suite more shards than this [default with a target: 16]
    #[arg(long, value_name = "N", value_parser = values::shard_count)]
    pub(crate) max_shards: Option<u32>,
}
