//! The flags of `gpu-test coverage`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};

use super::DEFAULT_OUT;
use crate::base::values::{self, CoverageReport};

#[derive(Subcommand)]
pub(crate) enum CoverageCommand {
    /// Combine coverage.py's data files, with no need for Python
    Combine(CombineArgs),
    /// Have coverage.py report on the data file and the fragments beside it, changing neither
    Report(ReportArgs),
}

#[derive(Args)]
pub(crate) struct CombineArgs {
    /// Data files, or folders of fragments named DATA_FILE.* [default: the data file's folder]
    #[arg(value_name = "PATH")]
    #[allow(clippy::doc_markdown, reason = "this is help text")]
    pub(crate) paths: Vec<PathBuf>,
    /// Do not delete the files that were combined
    #[arg(long)]
    pub(crate) keep: bool,
    /// Add to the data file instead of replacing it
    #[arg(short, long)]
    pub(crate) append: bool,
    /// Source files that were measured under OLD are now under NEW
    #[arg(long, value_name = "OLD=NEW", value_parser = folder_mapping)]
    pub(crate) map: Vec<(String, PathBuf)>,
    #[command(flatten)]
    pub(crate) data: DataFlags,
}

#[derive(Args)]
pub(crate) struct ReportArgs {
    #[command(flatten)]
    pub(crate) report: ReportFlags,
    /// The interpreter that has coverage.py [default: $PYCMD, then the active environment's]
    #[arg(short, long, value_name = "PY")]
    pub(crate) python: Option<String>,
    /// Where the reports go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) data: DataFlags,
}

#[derive(Args)]
pub(crate) struct DataFlags {
    /// The combined data [default: coverage.py's, usually .coverage]
    #[arg(long, value_name = "FILE")]
    pub(crate) data_file: Option<PathBuf>,
    /// coverage.py's configuration [default: the file that it would find]
    #[arg(long, value_name = "FILE")]
    pub(crate) rcfile: Option<PathBuf>,
}

/// What is to be reported.
#[derive(Args, Clone, Default)]
pub(crate) struct ReportFlags {
    /// The reports to make; text is printed, and the others are written
    #[arg(long = "format", value_name = "FORMAT", default_value = "text")]
    #[arg(num_args = 1.., value_delimiter = ',')]
    pub(crate) reports: Vec<CoverageReport>,
    /// Report only the files that match [default: coverage.py's `include`]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) include: Vec<String>,
    /// Leave out the files that match [default: coverage.py's `omit`]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    pub(crate) omit: Vec<String>,
    /// Exit with 1 if the total is less [default: coverage.py's `fail_under`]
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    pub(crate) fail_under: Option<f64>,
    /// Leave out source files that are missing or cannot be parsed
    #[arg(long)]
    pub(crate) ignore_errors: bool,
    /// Changed lines are those since the merge base with this [default: as for `changes`]
    #[arg(long, value_name = "REV")]
    pub(crate) base: Option<String>,
    /// Whether the table goes to stdout as data, and not into the log.
    #[arg(skip = true)]
    pub(crate) table_is_data: bool,
    /// If set, the only source files that may be missing: those that the tests made and deleted.
    #[arg(skip)]
    pub(crate) may_be_absent: Option<Vec<PathBuf>>,
    /// In a merge, the versions of Python that the parts ran with.
    #[arg(skip)]
    pub(crate) measured_by: Vec<String>,
}

fn folder_mapping(text: &str) -> Result<(String, PathBuf), String> {
    match text.rsplit_once('=') {
        Some((old, new)) if !old.is_empty() && Path::new(new).is_dir() => {
            Ok((old.into(), new.into()))
        }
        Some((old, new)) if !old.is_empty() => Err(format!("there is no folder `{new}` here")),
        _ => Err("write two folders with `=` between them, such as /home/runner/work/app=.".into()),
    }
}
