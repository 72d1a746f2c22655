//! Runs the git CLI unattended.
//!
//! Git never prompts, and inherited variables such as `GIT_DIR` cannot send it to another
//! repository. A transfer that stalls or fails is tried again, unless that cannot help. A [`Token`]
//! travels in the environment, never in argv or a file, and is scrubbed from errors. Dropping a
//! future ends git and everything that it started.
//!
//! ```
//! use gpu_test_git::{Error, Git};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let git = Git::new(folder.path());
//! git.run(["init"]).await?;
//! assert_eq!(git.text(["rev-parse", "--is-inside-work-tree"]).await?, "true");
//!
//! let fetched = git.fetch(["--", ".", "no-such-branch"], |retry| eprintln!("{retry}")).await;
//! assert!(matches!(fetched, Err(Error::UnknownRef { .. })));
//! # Ok(())
//! # }
//! ```

mod child;
mod error;
mod git;
mod parameters;
mod token;
mod transfer;
mod trust;

pub use error::Error;
pub use git::Git;
pub use token::Token;
pub use transfer::{Limits, Retry};
pub use trust::trust_variables;
