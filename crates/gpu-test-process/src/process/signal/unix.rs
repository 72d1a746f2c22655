//! Sends a signal to one process on Unix.

use rustix::process::Pid;

// Only Windows signals a tree's leader differently from other processes.
pub(crate) use self::send as send_to_leader;
use super::{Process, table};
use crate::exit::Signal;

pub(crate) fn send(process: Process, signal: Signal) {
    let number = rustix::process::Signal::from_named_raw(signal.0);
    if let (Some(pid), Some(number), true) =
        (Pid::from_raw(process.id()), number, process.is_running())
    {
        // Either call fails only if the process just ended or belongs to another user.
        if signal == Signal::ABORT {
            table::forbid_core_file(pid);
        }
        let _ = rustix::process::kill_process(pid, number);
    }
}

pub(crate) fn set_paused(process: Process, is_paused: bool) {
    let signal =
        if is_paused { rustix::process::Signal::STOP } else { rustix::process::Signal::CONT };
    send(process, Signal(signal.as_raw()));
}
