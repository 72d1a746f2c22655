#![doc = include_str!("../README.md")]

mod excerpt;
mod exit;
#[doc(hidden)]
pub mod limits;
mod output;
mod process;
#[doc(hidden)]
pub mod stopping;
mod tree;
#[cfg(windows)]
mod win32;

#[doc(hidden)]
pub use excerpt::{Excerpt, break_line};
pub use exit::{Exit, Signal};
pub use output::Output;
pub use process::Process;
pub use tree::Tree;
