//! The flags of `gpu-test merge`.

use std::path::PathBuf;

use clap::Args;

use super::{DEFAULT_OUT, HistoryFlag, ProjectFlags};

#[derive(Args)]
pub(crate) struct MergeArgs {
    /// Result folders, or folders that hold them up to six levels down
    #[arg(value_name = "DIR")]
    pub(crate) folders: Vec<PathBuf>,
    /// Where the merged reports go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub(crate) out: PathBuf,
    /// What `plan --json` printed; each of its jobs must have reported
    #[arg(long, value_name = "FILE")]
    pub(crate) plan: Option<PathBuf>,
    /// The commit that the results must be of [default: the CI job's]
    #[arg(long, value_name = "SHA", value_parser = commit_id)]
    pub(crate) commit: Option<String>,
    /// The configuration [default: gpu-test.yml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Apply this entry of `platforms` to the uploads
    #[arg(long, value_name = "NAME")]
    pub(crate) platform: Option<String>,
    /// Set the variables of a JSON object, literally
    #[arg(long, value_name = "TEXT")]
    pub(crate) env_json: Vec<String>,
    /// The interpreter that has coverage.py [default: $PYCMD, then the active environment's]
    #[arg(short, long, value_name = "PY")]
    pub(crate) python: Option<String>,
    /// Changed lines are those since the merge base with this [default: the CI event's base]
    #[arg(long, value_name = "REV")]
    pub(crate) base: Option<String>,
    #[command(flatten)]
    pub(crate) history: HistoryFlag,

    #[command(flatten, next_help_heading = "Checkout")]
    pub(crate) project: ProjectFlags,

    /// Whether the Action runs the merge. Given no DIR, it then merges the run's artifacts.
    #[arg(skip)]
    pub(crate) is_action: bool,
    /// The Action's input `plan`, which holds the plan itself.
    #[arg(skip)]
    pub(crate) plan_text: Option<String>,
}

fn commit_id(text: &str) -> Result<String, String> {
    if text.len() < 7 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("expected 7 or more hex digits".into());
    }
    Ok(text.to_ascii_lowercase())
}
