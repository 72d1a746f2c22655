//! Terminates one process on Windows, in place of sending it a signal.

#![allow(unsafe_code)]

use std::os::windows::io::AsRawHandle;

use windows_sys::Win32::System::Threading::{PROCESS_TERMINATE, TerminateProcess};

use super::{Process, table};
use crate::exit::Signal;
use crate::exit::system::code;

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
