//! The Windows equivalents of signals: console events, exceptions and `TerminateProcess`.

use std::fmt;

use super::{Exit, Signal};

const EXCEPTIONS: [(u32, &str); 13] = [
    (0x8000_0003, "a breakpoint"),
    (0xC000_0005, "an access violation"),
    (0xC000_0006, "a page that could not be read"),
    (0xC000_0017, "a lack of memory"),
    (0xC000_001D, "an illegal instruction"),
    (0xC000_0094, "a division by zero"),
    (0xC000_00FD, "a stack overflow"),
    (0xC000_0135, "a missing DLL"),
    (0xC000_0139, "a function missing from a DLL"),
    (0xC000_0142, "a DLL that failed to start"),
    (0xC000_0374, "a corrupt heap"),
    (0xC000_0409, "an abort or a buffer overrun"),
    (0xE06D_7363, "an uncaught C++ exception"),
];

pub(super) fn name(signal: Signal, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let status = signal.0.cast_unsigned();
    match signal {
        Signal::HANGUP => f.write_str("the closing of the console"),
        Signal::INTERRUPT => f.write_str("Ctrl-C"),
        Signal::TERMINATE => f.write_str("Ctrl-Break"),
        Signal::ABORT | Signal::KILL => f.write_str("TerminateProcess"),
        _ => write!(f, "{} ({status:#X})", exception(status).unwrap_or("an exception")),
    }
}

pub(crate) fn from_status(code: i32) -> Exit {
    match code.cast_unsigned() {
        // STATUS_CONTROL_C_EXIT
        0xC000_013A => Exit::Signal(Signal::INTERRUPT),
        status if status >> 28 == 0xC || exception(status).is_some() => Exit::Signal(Signal(code)),
        _ => Exit::Code(code),
    }
}

fn exception(status: u32) -> Option<&'static str> {
    EXCEPTIONS.iter().find(|(known, _)| *known == status).map(|(_, name)| *name)
}

/// The exit code to give a process that is terminated instead of being sent `signal`: 128 plus the
/// signal's number, as in a shell.
pub(crate) fn code(signal: Signal) -> u32 {
    signal.0.cast_unsigned().wrapping_add(128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_is_named_and_a_negative_exit_code_is_no_crash() {
        let shown = |status: u32| from_status(status.cast_signed()).to_string();
        assert_eq!(shown(0xC000_0005), "an access violation (0xC0000005)");
        assert_eq!(shown(0xC000_0420), "an exception (0xC0000420)");
        assert_eq!(shown(u32::MAX), "exit code -1");
    }
}
