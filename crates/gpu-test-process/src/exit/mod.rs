//! How a process ends.

use std::fmt;

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
pub(crate) mod system;

/// A Unix signal or, on Windows, a console event or the exception that ended a process. It displays
/// as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub(crate) i32);

impl Signal {
    /// SIGHUP. On Windows, the closing of the console.
    pub const HANGUP: Self = Self(1);
    /// SIGINT. On Windows, Ctrl-C.
    pub const INTERRUPT: Self = Self(2);
    /// SIGABRT.
    pub const ABORT: Self = Self(6);
    /// SIGKILL.
    pub const KILL: Self = Self(9);
    /// SIGTERM. On Windows, Ctrl-Break.
    pub const TERMINATE: Self = Self(15);

    /// The signal that has this number on this system.
    #[doc(hidden)]
    pub fn from_number(number: i32) -> Self {
        Self(number)
    }

    /// The signal's number on this system. For a Windows exception it is the `NTSTATUS`.
    pub fn number(self) -> i32 {
        self.0
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        system::name(*self, f)
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// The process exited with this code.
    Code(i32),
    /// A signal ended the process.
    Signal(Signal),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exit code {code}"),
            Self::Signal(signal) => signal.fmt(f),
        }
    }
}
