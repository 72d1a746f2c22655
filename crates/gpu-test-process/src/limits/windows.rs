//! Windows has no limit on open files that a process could raise.

use std::process::Command;

const ERROR_TOO_MANY_OPEN_FILES: i32 = 4;
const ERROR_NO_SYSTEM_RESOURCES: i32 = 1450;

/// Does nothing on Windows.
pub fn raise_open_files() {}

/// Does nothing on Windows.
pub fn restore_open_files(_: &mut Command) {}

pub(super) fn exhausted(code: i32) -> Option<&'static str> {
    match code {
        ERROR_TOO_MANY_OPEN_FILES => Some("open files"),
        ERROR_NO_SYSTEM_RESOURCES => Some("system resources"),
        _ => None,
    }
}
