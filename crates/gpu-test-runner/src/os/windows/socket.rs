//! The socket to a Python process is a named pipe, since Python has no Unix sockets on Windows.
//!
//! TCP would not do: when a process crashes, the reset discards its last messages. And Tokio's
//! pipes read ahead, so they cannot tell whether all that was sent has been seen. So these are
//! plain handles, which are polled.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use windows_sys::Win32::Foundation::{ERROR_BROKEN_PIPE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_FIRST_PIPE_INSTANCE, PIPE_ACCESS_DUPLEX};
use windows_sys::Win32::System::Pipes::{
    CreateNamedPipeW, GetNamedPipeClientProcessId, PIPE_REJECT_REMOTE_CLIENTS,
    PIPE_UNLIMITED_INSTANCES, PeekNamedPipe,
};

const CAPACITY: u32 = 1 << 20;
const BETWEEN_ARRIVALS: Duration = Duration::from_millis(5);
const POLL_INTERVAL: Duration = Duration::from_micros(500);

pub(crate) struct Listener {
    address: PathBuf,
    vacant: File,
}

impl Listener {
    /// Also returns the address for Python to connect to.
    pub(crate) fn open(_folder: &Path, name: &str) -> io::Result<(Self, PathBuf)> {
        let address = format!(r"\\.\pipe\gpu-test-{:032x}-{name}", fastrand::u128(..));
        let address = PathBuf::from(address);
        let vacant = create(&address, FILE_FLAG_FIRST_PIPE_INSTANCE)?;
        Ok((Self { address: address.clone(), vacant }, address))
    }

    /// Also returns the id of the process at the other end. Safe to cancel.
    pub(crate) async fn accept(&mut self) -> io::Result<(Socket, Option<i32>)> {
        // A broken pipe had a client, which has left already.
        let is_vacant = |error: io::Error| {
            error.raw_os_error().map(i32::cast_unsigned) != Some(ERROR_BROKEN_PIPE)
        };
        while waiting(&self.vacant).is_err_and(is_vacant) {
            tokio::time::sleep(BETWEEN_ARRIVALS).await;
        }
        let pipe = std::mem::replace(&mut self.vacant, create(&self.address, 0)?);
        let mut pid = 0;
        // SAFETY: the handle is open, and the pointer is valid.
        let is_known = unsafe { GetNamedPipeClientProcessId(pipe.as_raw_handle(), &raw mut pid) };
        let pid = if is_known == 0 { None } else { Some(pid.cast_signed()) };
        Ok((Socket(Arc::new(pipe)), pid))
    }
}

pub(crate) struct Socket(Arc<File>);

impl Socket {
    /// Appends all that has been sent so far, and tells whether more may come.
    pub(crate) fn read_now(&mut self, bytes: &mut Vec<u8>) -> bool {
        loop {
            match waiting(&self.0).and_then(|count| (&*self.0).take(count).read_to_end(bytes)) {
                Ok(1..) => {}
                read => return read.is_ok(),
            }
        }
    }

    /// Waits until there may be something to read. Safe to cancel. A thread does the polling, since
    /// Tokio's timers take 16 ms on Windows.
    pub(crate) async fn readable(&self) {
        let pipe = self.0.clone();
        // Dropped with this future, which ends the thread's loop.
        let wanted = Arc::new(());
        let is_wanted = Arc::downgrade(&wanted);
        let poll = move || {
            while is_wanted.strong_count() > 0 && matches!(waiting(&pipe), Ok(0)) {
                std::thread::sleep(POLL_INTERVAL);
            }
        };
        let _ = spawn_blocking(poll).await;
    }

    pub(crate) async fn write(&self, bytes: Vec<u8>) -> io::Result<()> {
        let pipe = self.0.clone();
        spawn_blocking(move || (&*pipe).write_all(&bytes)).await?
    }

    /// Writes a few bytes without waiting for the other side to read.
    pub(crate) fn write_now(&self, bytes: &[u8]) -> io::Result<()> {
        (&*self.0).write_all(bytes)
    }
}

/// An instance of the pipe, for one client. By default other users may not write to it.
fn create(address: &Path, flags: u32) -> io::Result<File> {
    let name: Vec<u16> = address.as_os_str().encode_wide().chain([0]).collect();
    // SAFETY: the name ends in a zero, and nothing else owns the new handle.
    unsafe {
        let handle = CreateNamedPipeW(
            name.as_ptr(),
            PIPE_ACCESS_DUPLEX | flags,
            PIPE_REJECT_REMOTE_CLIENTS,
            PIPE_UNLIMITED_INSTANCES,
            CAPACITY,
            CAPACITY,
            0,
            null(),
        );
        if handle == INVALID_HANDLE_VALUE {
            return Err(io::Error::last_os_error());
        }
        Ok(File::from_raw_handle(handle))
    }
}

/// How many bytes can be read at once.
fn waiting(pipe: &File) -> io::Result<u64> {
    let pipe = pipe.as_raw_handle();
    let mut count = 0;
    // SAFETY: the handle is open, and every pointer may be null.
    match unsafe { PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &raw mut count, null_mut()) } {
        0 => Err(io::Error::last_os_error()),
        _ => Ok(count.into()),
    }
}
