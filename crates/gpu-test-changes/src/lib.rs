#![doc = include_str!("../README.md")]

mod answer;
mod filter;
mod git;
mod github;
mod query;
mod revisions;

pub use answer::{Changes, File, List, Status};
pub use filter::{Error, Filter};
pub use github::GitHub;
pub use gpu_test_git::Git;
pub use query::Query;
pub use revisions::{Base, Head, PullRequest};
