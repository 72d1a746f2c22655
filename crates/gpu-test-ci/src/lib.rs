#![doc = include_str!("../README.md")]

mod defuse;
pub mod github;
mod job;
mod secrets;
mod slice;

pub use defuse::defuse;
pub use job::{Event, GitHubRepository, Host, Job, PullRequest, Run};
pub use secrets::{MIN_SECRET_BYTES, Secrets, declared_secrets, is_withheld};
pub use slice::{Slice, SliceError};
