//! Lists the files that a push, a pull request or a branch changed, and tests them against path
//! filters.
//!
//! A [`Query`] asks git, fetching what a shallow clone lacks, and GitHub's API where git cannot
//! tell. It never fails and never guesses: what cannot be found out is [`Changes::Unknown`].
//!
//! ```
//! use gpu_test_changes::{Base, Changes, Filter, Git, Head, Query};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let filter = Filter::new(["src/**", "!**/*.md"])?;
//! assert!(filter.matches("src/gemm.py"));
//! assert!(!filter.matches("src/README.md"));
//!
//! # let folder = tempfile::tempdir()?;
//! let query = Query::new(Git::new(&folder), Base::Revision("main".into()), Head::WorkingTree);
//! let must_run = match query.ask(|note| eprintln!("{note}")).await {
//!     Changes::Known(list) => list.files.iter().any(|file| filter.rule_matching(file).is_some()),
//!     Changes::Unknown(_reason) => true,
//! };
//! # assert!(must_run);
//! # Ok(())
//! # }
//! ```

mod answer;
mod filter;
mod git;
mod github;
mod query;

pub use answer::{Changes, File, List, Status};
pub use filter::{Error, Filter};
pub use github::GitHub;
pub use gpu_test_git::Git;
pub use query::{Base, Head, PullRequest, Query};
