#![doc = include_str!("../README.md")]

mod lock;
mod pattern;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
mod write;

pub use lock::Lock;
#[doc(hidden)]
pub use pattern::matching;
pub use write::{TEMPORARY_PREFIX, write, write_durably};
