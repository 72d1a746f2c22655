#![doc = include_str!("../README.md")]

mod error;
mod event;
mod files;
mod git_dir;
mod options;
mod repository;
mod resolve;
mod session;
mod submodules;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
mod target;
mod unsaved;

pub use error::Error;
pub use event::Event;
pub use gpu_test_git::{Error as GitError, Limits, Retry, Token};
pub use options::{Options, Submodules};
pub use session::{CheckedOut, checkout};
