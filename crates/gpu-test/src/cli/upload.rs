//! The flags of `gpu-test upload`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use gpu_test_upload::Address;
use gpu_test_upload::codecov::{Flag, GitService, Slug};

use super::{DEFAULT_OUT, EnvironmentFlags};
use crate::base::values;

#[derive(Subcommand)]
pub(crate) enum UploadCommand {
    /// Keep the results folder, or chosen files, as a GitHub artifact
    Artifact(UploadArgs<ArtifactFlags>),
    /// Send coverage and test results to Codecov
    #[command(after_help = "The token is read from CODECOV_TOKEN.")]
    Codecov(UploadArgs<CodecovFlags>),
    /// Post a report to a FlagCICD server
    #[command(after_help = "It needs FLAGCICD_USER_ID, and sends FLAGCICD_TOKEN if that is set.")]
    Flagcicd(UploadArgs<FlagcicdFlags>),
}

/// A service's own flags, with those that say where the results and the settings are.
#[derive(Args)]
pub(crate) struct UploadArgs<A: Args> {
    /// The results folder
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub(crate) out: PathBuf,
    #[command(flatten)]
    pub(crate) service: A,
    #[command(flatten, next_help_heading = "Reading gpu-test.yml")]
    pub(crate) environment: EnvironmentFlags,
}

#[derive(Default, Args)]
pub(crate) struct ArtifactFlags {
    /// Files, folders and patterns; `!PATTERN` takes files away [default: gpu-test's own files]
    #[arg(value_name = "PATH")]
    pub(crate) paths: Option<Vec<String>>,
    /// The artifact's name [default: one that no other job or step of the run has]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Keep it this long [default: the repository's setting]
    #[arg(long, value_name = "DAYS", value_parser = values::days)]
    pub(crate) retention_days: Option<u32>,
    /// Try again when nothing has moved for this long [default: 60s]
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(crate) stall_limit: Option<Duration>,
}

#[derive(Default, Args)]
pub(crate) struct CodecovFlags {
    /// Group the upload under these, split at commas
    #[arg(long, value_name = "FLAGS", value_parser = values::comma_list::<Flag>)]
    pub(crate) flags: Option<FlagList>,
    /// What Codecov calls the upload [default: the workflow, the job and its label]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// A coverage report; may be repeated [default: the one in the results folder]
    #[arg(long = "file", value_name = "FILE")]
    pub(crate) files: Option<Vec<PathBuf>>,
    /// Whether to send junit.xml too [default: true]
    #[arg(long, value_name = "true|false", value_parser = values::boolean)]
    pub(crate) test_results: Option<bool>,
    /// A self-hosted Codecov
    #[arg(long)]
    pub(crate) url: Option<Address>,
    /// The repository [default: the CI job's, or git's origin]
    #[arg(long, value_name = "OWNER/NAME")]
    pub(crate) slug: Option<Slug>,
    /// The kind of server that holds it, such as github or gitlab
    #[arg(long)]
    pub(crate) service: Option<GitService>,
    /// The commit's full id [default: the one tested, or its pull request's head]
    #[arg(long, value_name = "SHA")]
    pub(crate) commit: Option<String>,
    /// The commit's branch
    #[arg(long)]
    pub(crate) branch: Option<String>,
    /// Limit the upload, with all its attempts [default: 5m]
    #[arg(long, value_name = "T", value_parser = values::time_limit)]
    pub(crate) deadline: Option<Duration>,
}

/// clap would take a `Vec` for a flag that may be repeated. The alias makes it one value.
type FlagList = Vec<Flag>;

#[derive(Default, Args)]
pub(crate) struct FlagcicdFlags {
    /// Where to post the report; there is no default
    #[arg(long)]
    pub(crate) url: Option<Address>,
    /// The report [default: coverage.json in the results folder]
    #[arg(long)]
    pub(crate) file: Option<PathBuf>,
    /// The file name that the server is told [default: the file's own]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// A label for the server [default: json]
    #[arg(long, value_name = "LABEL")]
    pub(crate) file_format: Option<String>,
    /// A label for the server [default: pytest]
    #[arg(long, value_name = "LABEL")]
    pub(crate) file_type: Option<String>,
    /// The project [default: the GitHub repository]
    #[arg(long, value_name = "NAME")]
    pub(crate) project: Option<String>,
    /// The job [default: the CI job's name]
    #[arg(long, value_name = "NAME")]
    pub(crate) job: Option<String>,
    /// Limit the upload, with all its attempts [default: 5m]
    #[arg(long, value_name = "T", value_parser = values::time_limit)]
    pub(crate) deadline: Option<Duration>,
}
