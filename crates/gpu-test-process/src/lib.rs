//! Starts a child process and keeps hold of everything that it starts in turn.
//!
//! A [`Tree`] finds descendants that changed their session, emptied their environment or lost
//! their parent, and never signals a process that is not one of them. If this program dies, even
//! by SIGKILL, its trees are ended too. Linux only.
//!
//! ```
//! use std::{process::Command, time::Duration};
//! use gpu_test_process::{Exit, Tree};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let mut command = Command::new("sh");
//! command.args(["-c", "sleep 60 & exit 3"]);
//! let (mut tree, _output) = Tree::spawn(command).await?;
//!
//! let exit = tokio::time::timeout(Duration::from_secs(30), tree.wait()).await?;
//! assert_eq!(exit, Exit::Code(3));
//! assert_eq!(tree.processes().len(), 1, "the `sleep` is still there");
//! assert!(tree.end().await.is_empty(), "and now it is not");
//! # Ok(())
//! # }
//! ```

mod excerpt;
mod exit;
mod keeper;
mod table;
mod tree;

pub use excerpt::Excerpt;
pub use exit::{Exit, Signal};
pub use table::Process;
pub use tree::{Output, Tree};
