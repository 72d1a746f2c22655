//! Requirements on the command line.

use std::time::Duration;

use clap::Args;
use gpu_test_probe::Capability;
use gpu_test_probe::packages::Preset;

use super::spelling;
use crate::values;

/// Those that `run` has too.
#[derive(Args, Clone, Default)]
pub(crate) struct VersionFlags {
    /// Require this torch: 2.1 matches 2.1.0+cu121, and not 2.10
    #[arg(long, alias = "torch_ver", value_name = "V", value_parser = spelling::version)]
    torch_ver: Option<String>,
    /// Require a torch that was built for this CUDA
    #[arg(long, alias = "cuda_ver", value_name = "V", value_parser = spelling::version)]
    cuda_ver: Option<String>,
}

#[derive(Args, Default)]
pub(crate) struct Flags {
    /// Require this many usable GPUs, which torch must see too
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub(super) gpus: Option<u32>,
    /// Require this much free on each, such as 20GiB
    #[arg(long, value_name = "SIZE", value_parser = spelling::size)]
    pub(super) free_memory: Option<u64>,
    /// Require this architecture or a later one, such as 8.0
    #[arg(long, value_name = "X.Y", value_parser = spelling::capability)]
    pub(super) compute_capability: Option<Capability>,
    /// Wait this long for GPUs that another job is using
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(super) wait: Option<Duration>,
    /// Require a program on PATH
    #[arg(long = "command", value_name = "NAME", value_parser = spelling::command)]
    pub(super) commands: Vec<String>,
    #[command(flatten)]
    versions: VersionFlags,
    /// Require a version of a package, or of python
    #[arg(long, value_name = "NAME=V", value_parser = spelling::version_of)]
    version_of: Vec<(String, String)>,
    /// Require that a module imports; they are imported in the order given
    #[arg(long = "import", value_name = "MODULE", value_parser = spelling::module)]
    pub(super) imports: Vec<String>,
    /// Require that a module has a name
    #[arg(long = "symbol", value_name = "MODULE:NAME", value_parser = spelling::symbol)]
    pub(super) symbols: Vec<(String, String)>,
    /// Require a well-known package to be whole
    #[arg(long = "preset", value_name = "transformer-engine", value_parser = spelling::preset)]
    pub(super) presets: Vec<Preset>,
    /// Call it a hang when one import takes longer [default: 5m]
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(super) timeout: Option<Duration>,
}

impl Flags {
    pub(super) fn versions(&self) -> impl Iterator<Item = (String, String)> {
        let VersionFlags { torch_ver, cuda_ver } = self.versions.clone();
        let named = [("torch", torch_ver), ("cuda", cuda_ver)].into_iter();
        let named = named.filter_map(|(name, version)| Some((name.into(), version?)));
        self.version_of.iter().cloned().chain(named)
    }
}

impl From<&VersionFlags> for Flags {
    fn from(versions: &VersionFlags) -> Self {
        Self { versions: versions.clone(), ..Self::default() }
    }
}
