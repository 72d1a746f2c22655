//! Which names and values a variable can have.

use crate::error::Error;

/// The longest `NAME=value` with which Linux will start a program.
pub(crate) const MAX_VARIABLE_BYTES: usize = (128 << 10) - 1;

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

/// The length of the name that `text` starts with.
pub(crate) fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// Checks that a shell could read this variable, and that a program could be started with it.
pub fn check_variable(name: &str, value: &str) -> Result<(), Error> {
    if !is_name(name) {
        return Err(Error::Name(name.chars().take(100).collect()));
    }
    check_value(name, value)
}

pub(crate) fn check_value(name: &str, value: &str) -> Result<(), Error> {
    if value.contains('\0') {
        Err(Error::value(name, "cannot hold a NUL character"))
    } else if name.len() + 1 + value.len() > MAX_VARIABLE_BYTES {
        Err(Error::value(name, "is longer than the system's limit of 128 KiB"))
    } else {
        Ok(())
    }
}
