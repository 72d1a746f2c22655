//! What a checkout tells people: its progress, and what to do when it fails.

use std::path::PathBuf;

use gpu_test_checkout::{Error, Event, GitError};

use crate::base::error::{Failure, Fault};
use crate::host;

pub(super) fn line(event: Event) -> Option<String> {
    let within = |submodule: Option<PathBuf>| {
        submodule.map(|path| format!("{}: ", path.display())).unwrap_or_default()
    };
    Some(match event {
        Event::Fetching { submodule, url, .. } => format!("{}fetching {url}", within(submodule)),
        Event::Retrying { submodule, retry, .. } => format!("{}{retry}", within(submodule)),
        Event::StartingAfresh { submodule, reason, .. } => {
            let why = reason.lines().nth(1).unwrap_or(&reason);
            format!("{}the existing clone is of no use, cloning afresh: {why}", within(submodule))
        }
        Event::Arrived { submodule, commit, .. } => format!("{}at {commit}", within(submodule)),
        _ => return None,
    })
}

pub(super) fn failure(error: Error, had_credentials: bool) -> Failure {
    let (cause, in_submodule) = match &error {
        Error::Submodule { source, .. } => (&**source, true),
        other => (other, false),
    };
    let fault = match cause {
        Error::Invalid { .. } | Error::Unsaved { .. } | Error::NoLfs => Fault::Usage,
        _ => Fault::Infrastructure,
    };
    let hint = match cause {
        Error::Unsaved { .. } => "save that work, choose another directory, or pass --force",
        Error::NoLfs => "install git-lfs, or check out without LFS",
        Error::UnknownRef { .. } if in_submodule => "push that commit of the submodule",
        Error::UnknownRef { .. } => {
            "check the spelling; a ref that was deleted or replaced is gone"
        }
        Error::Io { .. } => "check the free space, and who owns it: a container may have left it",
        Error::Git(GitError::NotInstalled | GitError::TooOld { .. }) if host::step().is_some() => {
            "install a recent git on the runner or in the job's image; or check out with \
             actions/checkout, which needs none, and leave out `checkout: true`"
        }
        Error::Git(GitError::NotInstalled | GitError::TooOld { .. }) => {
            "install a recent git on the runner, or in the job's image"
        }
        Error::Git(GitError::Denied { .. } | GitError::NoRepository { .. }) => {
            match (had_credentials, in_submodule) {
                (false, _) => "check the URL; for a private repository, set GPU_TEST_TOKEN",
                (true, false) => "check the URL, and that the token is valid and may read it",
                (true, true) => {
                    "the token goes only to the main repository's server, and a job's own token \
                     reads no other private repository: use one that does"
                }
            }
        }
        Error::Git(GitError::Transient { .. }) => {
            "run it again; on a slow link, raise --attempts, --stall-limit or --attempt-limit"
        }
        _ => return Failure::of(fault, error),
    };
    Failure::of(fault, error).with_hint(hint)
}
