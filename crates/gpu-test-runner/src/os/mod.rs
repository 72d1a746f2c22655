//! What differs between operating systems. `unix/` and `windows/` offer the same items.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub(crate) use unix::{files, processes, socket};
#[cfg(windows)]
pub(crate) use windows::{files, processes, socket};
