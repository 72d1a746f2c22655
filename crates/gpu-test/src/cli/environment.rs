//! The flags that choose the configuration and the environment, and the subcommands `env` and
//! `setup`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

#[derive(Args, Clone, Default)]
pub(crate) struct EnvironmentFlags {
    /// The configuration [default: gpu-test.yml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Apply this entry of `platforms`
    #[arg(long, value_name = "NAME")]
    pub(crate) platform: Option<String>,
    /// Set the variables of a JSON object, literally
    #[arg(long, value_name = "TEXT")]
    pub(crate) env_json: Vec<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    pub(crate) env_file: Vec<PathBuf>,
    /// Activate this conda environment, by name or prefix
    #[arg(long, value_name = "NAME")]
    pub(crate) conda: Option<String>,
    /// Activate this virtual environment
    #[arg(long, value_name = "DIR")]
    pub(crate) venv: Option<String>,
    /// The interpreter [default: the file's, then $PYCMD, then the active environment's]
    #[arg(short, long, value_name = "PY")]
    pub(crate) python: Option<String>,
    /// The `--no-setup` of `run`.
    #[arg(skip)]
    pub(crate) skips_steps: bool,
}

#[derive(Args)]
pub(crate) struct SetupArgs {
    #[command(flatten)]
    pub(crate) environment: EnvironmentFlags,
    /// A bash script's path, or commands, to run first and outside conda
    #[arg(long, value_name = "SCRIPT")]
    pub(crate) setup_script: Option<String>,
}

impl SetupArgs {
    /// The set-up script, unless it is blank, as an expression in a workflow may leave it.
    pub(crate) fn script(&self) -> Option<&str> {
        self.setup_script.as_deref().map(str::trim).filter(|script| !script.is_empty())
    }
}

#[derive(Args)]
pub(crate) struct EnvArgs {
    #[command(flatten)]
    pub(crate) environment: EnvironmentFlags,
    /// Add what this suite sets, or a variant such as 'unit (backend=fused)'
    #[arg(long)]
    pub(crate) suite: Option<String>,
    /// Print one JSON object
    #[arg(long, conflicts_with = "command")]
    pub(crate) json: bool,
    /// Run this instead of printing
    #[arg(last = true)]
    pub(crate) command: Vec<OsString>,
}
