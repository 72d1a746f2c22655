//! Makes a directory a fresh clone of one commit and its submodules, over a bad network and
//! whatever state the directory is in.
//!
//! Each repository is retried on its own, and submodules are fetched side by side. Nothing is
//! removed until the commit has arrived, and unsaved work is removed only by [`Options::force`].
//! Dropping the future cancels the checkout and ends git.
//!
//! ```
//! use gpu_test_checkout::{Options, Submodules, checkout};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (server, workspace) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # let git = gpu_test_git::Git::new(&server).config("user.name", "A").config("user.email", "a@b");
//! # let git = git.config("commit.gpgSign", "false").config("tag.gpgSign", "false");
//! # git.run(["init"]).await?;
//! # git.run(["commit", "--allow-empty", "--message=Start"]).await?;
//! # git.run(["tag", "v1.0"]).await?;
//! # let (url, tagged) = (server.path().to_string_lossy(), git.text(["rev-parse", "HEAD"]).await?);
//! let mut options = Options::new(url, workspace.path());
//! options.reference = Some("v1.0".into());
//! options.submodules = Submodules::Recursive;
//!
//! let checked_out = checkout(&options, |event| eprintln!("{event:?}")).await?;
//! assert_eq!(checked_out.commit, tagged);
//! # Ok(())
//! # }
//! ```

mod error;
mod event;
mod files;
mod incoming;
mod options;
mod repository;
mod session;
mod submodules;
mod target;
mod unsaved;

use std::path::PathBuf;

pub use error::Error;
pub use event::Event;
pub use gpu_test_git::{Error as GitError, Limits, Retry, Token};
pub use options::{Options, Submodules};

/// What a checkout ended with.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedOut {
    /// The full id of the commit.
    pub commit: String,
    /// The work tree, as an absolute path without links.
    pub directory: PathBuf,
}

/// Checks out what `options` name, and tells `on_event` how it goes.
pub async fn checkout(
    options: &Options,
    mut on_event: impl FnMut(Event),
) -> Result<CheckedOut, Error> {
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let reporting = async {
        while let Some(event) = events.recv().await {
            on_event(event);
        }
    };
    tokio::join!(session::run(options, sender), reporting).0
}
