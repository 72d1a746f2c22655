//! The system's limits on open files and on processes.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;

pub use self::system::{raise_open_files, restore_open_files};

/// If `error` says that the machine has run out of something, returns a sentence that says of what.
pub fn shortage(error: &io::Error) -> Option<String> {
    let resource = system::exhausted(error.raw_os_error()?)?;
    Some(format!("this machine has run out of {resource}"))
}
