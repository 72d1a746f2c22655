#![doc = include_str!("../README.md")]

mod child;
mod error;
mod git;
mod limits;
#[cfg_attr(unix, path = "ownership/unix.rs")]
#[cfg_attr(windows, path = "ownership/windows.rs")]
mod ownership;
mod parameters;
mod refs;
mod token;
mod transfer;
mod trust;

pub use error::Error;
pub use git::Git;
pub use limits::{Limits, Retry};
#[doc(hidden)]
pub use refs::{is_commit_id, parse_refs};
pub use token::Token;
#[doc(hidden)]
pub use trust::trust_variables;
