//! Signals and wait statuses on Unix.

use std::fmt;

use super::{Exit, Signal};

pub(super) fn name(signal: Signal, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match signal_hook::low_level::signal_name(signal.0) {
        Some(name) => f.write_str(name),
        None => write!(f, "signal {}", signal.0),
    }
}

pub(crate) fn from_status(status: i32) -> Exit {
    if libc::WIFSIGNALED(status) {
        Exit::Signal(Signal(libc::WTERMSIG(status)))
    } else {
        Exit::Code(libc::WEXITSTATUS(status))
    }
}
