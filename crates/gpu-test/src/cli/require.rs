//! Requirements on the command line, and the subcommand `check`.

use std::time::Duration;

use clap::Args;
use gpu_test_probe::Capability;
use gpu_test_probe::packages::Preset;

use super::EnvironmentFlags;
use crate::base::{requirement_values, values};

#[derive(Args)]
#[command(after_help = "The flags add to the file's `require`. No set-up step is run.\n\
    An unmet requirement exits with 2, and a sick GPU or driver with 3.")]
pub(crate) struct CheckArgs {
    #[command(flatten, next_help_heading = "Requirements")]
    pub(crate) require: RequireFlags,
    #[command(flatten, next_help_heading = "Environment")]
    pub(crate) environment: EnvironmentFlags,
    /// Add what this suite sets and requires
    #[arg(long, help_heading = "Environment")]
    pub(crate) suite: Option<String>,
}

/// The requirements that `run` takes as flags too.
#[derive(Args, Clone, Default)]
pub(crate) struct VersionFlags {
    /// Require this torch: 2.1 matches 2.1.0+cu121, and not 2.10
    #[arg(long, alias = "torch_ver", value_name = "V", value_parser = requirement_values::version)]
    pub(crate) torch_ver: Option<String>,
    /// Require a torch that was built for this CUDA
    #[arg(long, alias = "cuda_ver", value_name = "V", value_parser = requirement_values::version)]
    pub(crate) cuda_ver: Option<String>,
}

#[derive(Args, Default)]
pub(crate) struct RequireFlags {
    /// Require this many usable GPUs, which torch must see too
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub(crate) gpus: Option<u32>,
    /// Require this much free on each, such as 20GiB
    #[arg(long, value_name = "SIZE", value_parser = requirement_values::size)]
    pub(crate) free_memory: Option<u64>,
    /// Require this architecture or a later one, such as 8.0
    #[arg(long, value_name = "X.Y", value_parser = values::from_str::<Capability>)]
    pub(crate) compute_capability: Option<Capability>,
    /// Wait this long for GPUs that another job is using
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(crate) wait: Option<Duration>,
    /// Require a program on PATH
    #[arg(long = "command", value_name = "NAME", value_parser = requirement_values::command)]
    pub(crate) commands: Vec<String>,
    #[command(flatten)]
    pub(crate) versions: VersionFlags,
    /// Require a version of a package, or of python
    #[arg(long, value_name = "NAME=V", value_parser = requirement_values::version_of)]
    pub(crate) version_of: Vec<(String, String)>,
    /// Require that a module imports; they are imported in the order given
    #[arg(long = "import", value_name = "MODULE", value_parser = requirement_values::module)]
    pub(crate) imports: Vec<String>,
    /// Require that a module has a name
    #[arg(long = "symbol", value_name = "MODULE:NAME", value_parser = requirement_values::symbol)]
    pub(crate) symbols: Vec<(String, String)>,
    /// Require a well-known package to be whole
    #[arg(long = "preset", value_name = "transformer-engine", value_parser = requirement_values::preset)]
    pub(crate) presets: Vec<Preset>,
    /// Call it a hang when one import takes longer [default: 5m]
    #[arg(long, value_name = "T", value_parser = values::time_limit)]
    pub(crate) timeout: Option<Duration>,
}
