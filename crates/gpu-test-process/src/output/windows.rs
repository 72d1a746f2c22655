//! Anonymous pipes on Windows. They cannot be waited on, so they are large and polled often.

#![allow(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::windows::io::AsRawHandle;
use std::pin::Pin;
use std::ptr::{null, null_mut};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};

use crate::win32::{check, own};

const CAPACITY: u32 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Receiver {
    pipe: PipeReader,
    pause: Pin<Box<Sleep>>,
}

pub(crate) fn open() -> io::Result<(Receiver, PipeWriter)> {
    let mut reader = null_mut();
    let mut writer = null_mut();
    // SAFETY: the pointers are valid, and the handles are new.
    let (reader, writer) = unsafe {
        check(CreatePipe(&raw mut reader, &raw mut writer, null(), CAPACITY))?;
        (own(reader)?, own(writer)?)
    };
    Ok((Receiver { pipe: reader.into(), pause: Box::pin(sleep(POLL_INTERVAL)) }, writer.into()))
}

pub(crate) fn read_now(receiver: &mut Receiver, bytes: &mut Vec<u8>) {
    let waiting = receiver.waiting().unwrap_or(0);
    let _ = (&receiver.pipe).take(waiting.into()).read_to_end(bytes);
}

impl Receiver {
    /// How many bytes can be read at once, or `None` at the end.
    fn waiting(&self) -> Option<u32> {
        let pipe = self.pipe.as_raw_handle();
        let mut count = 0;
        // SAFETY: the handle is open, and every pointer may be null.
        let is_open =
            unsafe { PeekNamedPipe(pipe, null_mut(), 0, null_mut(), &raw mut count, null_mut()) };
        if is_open == 0 { None } else { Some(count) }
    }
}

impl AsyncRead for Receiver {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Yield to other tasks now and then, even if the pipe always has data.
        let turn = ready!(tokio::task::coop::poll_proceed(context));
        while let Some(waiting) = self.waiting() {
            if waiting > 0 {
                let room = buffer.remaining().min(waiting as usize);
                let count = self.pipe.read(buffer.initialize_unfilled_to(room))?;
                buffer.advance(count);
                break;
            }
            ready!(self.pause.as_mut().poll(context));
            self.pause.as_mut().reset(Instant::now() + POLL_INTERVAL);
        }
        turn.made_progress();
        Poll::Ready(Ok(()))
    }
}
