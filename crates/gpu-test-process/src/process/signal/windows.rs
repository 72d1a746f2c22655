//! Terminates one process on Windows, in place of sending it a signal.

#![allow(unsafe_code)]

use std::os::windows::io::AsRawHandle;

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, GenerateConsoleCtrlEvent};
use windows_sys::Win32::System::Threading::{PROCESS_TERMINATE, TerminateProcess};

use super::{Process, table};
use crate::exit::Signal;
use crate::exit::system::code;

/// Like [`send`], but an interrupt becomes Ctrl-Break for the leader's process group.
pub(crate) fn send_to_leader(leader: Process, signal: Signal) {
    // The group's id is the leader's, which may be reused once the leader has ended.
    if signal == Signal::INTERRUPT && leader.is_running() {
        // SAFETY: the call takes no pointers.
        unsafe { GenerateConsoleCtrlEvent(CTRL_BREAK_EVENT, leader.id().cast_unsigned()) };
    } else {
        send(leader, signal);
    }
}

pub(super) fn send(process: Process, signal: Signal) {
    // While the handle is open, the id cannot pass to another process.
    if let Some(handle) = table::open(process.id(), PROCESS_TERMINATE)
        && signal != Signal::INTERRUPT
        && process.is_running()
    {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(handle.as_raw_handle(), code(signal)) };
    }
}

/// Does nothing: Windows has no documented way to stop a process for a while.
pub(crate) fn set_paused(_: Process, _: bool) {}
