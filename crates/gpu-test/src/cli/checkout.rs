//! The flags of a checkout.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use gpu_test_checkout::Submodules;

use crate::base::values;

#[derive(Args)]
#[command(
    after_help = "It prints the commit. A private repository needs a token in GPU_TEST_TOKEN."
)]
pub(crate) struct CheckoutArgs {
    /// The repository [default: this CI job's]
    #[arg(requires = "dir")]
    pub(crate) url: Option<String>,
    /// Where its files go [default: the CI workspace]
    pub(crate) dir: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) flags: CheckoutFlags,
}

// How `run`, `plan` and `merge` get to the project's files. A doc comment here would become their help.
#[derive(Args)]
#[command(mut_group("CheckoutFlags", |flags| flags.requires("checkout")))]
pub(crate) struct ProjectFlags {
    /// First check out this CI job's commit, discarding whatever is in its workspace
    #[arg(long)]
    pub(crate) checkout: bool,
    #[command(flatten)]
    pub(crate) checkout_flags: CheckoutFlags,
    /// The Action's input `working-directory`, which is entered after the checkout.
    #[arg(skip)]
    pub(crate) directory: Option<PathBuf>,
}

/// The flags that `checkout` shares with the `--checkout` of `run`, `plan` and `merge`.
#[derive(Args, Clone)]
pub(crate) struct CheckoutFlags {
    /// A branch, tag, commit or ref [default: the job's commit; with a URL, the default branch]
    #[arg(long = "ref", value_name = "REF")]
    pub(crate) reference: Option<String>,
    /// Fetch this many commits; 0 is all history, with every branch and tag [default: 1]
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub(crate) depth: Option<u32>,
    /// Check out the repository's own submodules, or theirs too
    #[arg(long, value_name = "true|recursive", value_parser = submodules)]
    pub(crate) submodules: Option<Submodules>,
    /// Download the files kept in Git LFS
    #[arg(long)]
    pub(crate) lfs: bool,
    /// Try each transfer up to N times [default: 5]
    #[arg(long, value_name = "N", value_parser = attempts)]
    pub(crate) attempts: Option<u32>,
    /// End an attempt that stalls or trickles for this long [default: 60s]
    #[arg(long, value_name = "T", value_parser = values::time_limit)]
    pub(crate) stall_limit: Option<Duration>,
    /// End an attempt after this long in any case [default: 30m]
    #[arg(long, value_name = "T", value_parser = values::time_limit)]
    pub(crate) attempt_limit: Option<Duration>,
    /// Discard unsaved work in a directory outside the CI workspace
    #[arg(long)]
    pub(crate) force: bool,
    /// Check out a fork's code even though this job holds the repository's secrets
    #[arg(long)]
    pub(crate) allow_fork_code: bool,
}

fn submodules(text: &str) -> Result<Submodules, String> {
    match values::boolean(text) {
        Ok(true) => Ok(Submodules::Direct),
        Ok(false) => Ok(Submodules::None),
        Err(_) if text.trim().eq_ignore_ascii_case("recursive") => Ok(Submodules::Recursive),
        Err(_) => Err("expected true, recursive or false".into()),
    }
}

fn attempts(text: &str) -> Result<u32, String> {
    match values::count(text) {
        Ok(count @ 1..=100) => Ok(count),
        _ => Err("expected a number from 1 to 100".into()),
    }
}
