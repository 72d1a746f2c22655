//! The flags of a checkout, which `run` and the Action share.

use std::time::Duration;

use clap::Args;
use gpu_test_checkout::{Limits, Options, Submodules};

use crate::values;

/// What is left out takes the library's default.
#[derive(Args, Clone, Debug, Default)]
pub(crate) struct Settings {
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
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(crate) stall_limit: Option<Duration>,
    /// End an attempt after this long in any case [default: 30m]
    #[arg(long, value_name = "T", value_parser = values::time)]
    pub(crate) attempt_limit: Option<Duration>,
    /// Discard unsaved work in a directory outside the CI workspace
    #[arg(long)]
    pub(crate) force: bool,
    /// Check out a fork's code even though this job holds the repository's secrets
    #[arg(long)]
    pub(crate) allow_fork_code: bool,
}

impl Settings {
    /// A workflow's expression gives an empty text where it has no value.
    pub(super) fn reference(&self) -> Option<&str> {
        self.reference.as_deref().map(str::trim).filter(|name| !name.is_empty())
    }

    pub(super) fn apply(&self, options: &mut Options) {
        if let Some(reference) = self.reference() {
            (options.reference, options.commit) = (Some(reference.into()), None);
        }
        options.depth = self.depth.unwrap_or(options.depth);
        options.submodules = self.submodules.unwrap_or(options.submodules);
        (options.lfs, options.force) = (self.lfs, self.force);

        let limit = |time: Duration| if time.is_zero() { Duration::MAX } else { time };
        let Limits { attempts, stall, deadline, .. } = &mut options.limits;
        *attempts = self.attempts.unwrap_or(*attempts);
        *stall = self.stall_limit.map_or(*stall, limit);
        *deadline = self.attempt_limit.map_or(*deadline, limit);
    }
}

pub(crate) fn submodules(text: &str) -> Result<Submodules, String> {
    match values::boolean(text) {
        Ok(true) => Ok(Submodules::Direct),
        Ok(false) => Ok(Submodules::None),
        Err(_) if text.trim().eq_ignore_ascii_case("recursive") => Ok(Submodules::Recursive),
        Err(_) => Err("expected true, recursive or false".into()),
    }
}

pub(crate) fn attempts(text: &str) -> Result<u32, String> {
    let count = values::count(text).ok().filter(|count| (1..=100).contains(count));
    count.ok_or_else(|| "expected a number from 1 to 100".into())
}
