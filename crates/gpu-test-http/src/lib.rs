#![doc = include_str!("../README.md")]

mod client;
mod retry;

pub use client::{Error, client, direct_client};
#[doc(hidden)]
pub use retry::root_cause;
pub use retry::{Retries, Setback};
