//! Passes configuration to git through the environment.
//!
//! `GIT_CONFIG_PARAMETERS` is how `git -c` reaches git's own children. Every version of git reads
//! it, whereas `GIT_CONFIG_COUNT` needs 2.31, and it takes precedence over that variable.

use std::ffi::{OsStr, OsString};

use bstr::{ByteSlice, ByteVec};

pub(crate) const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";

/// The value of [`VARIABLE`].
pub(crate) struct Parameters(Vec<u8>);

impl Parameters {
    pub(crate) fn after(inherited: Option<OsString>) -> Self {
        Self(inherited.unwrap_or_default().into_encoded_bytes())
    }

    pub(crate) fn set(&mut self, key: &str, value: impl AsRef<OsStr>) {
        if !self.0.is_empty() {
            self.0.push(b' ');
        }
        let setting = [key.as_bytes(), b"=", value.as_ref().as_encoded_bytes()].concat();
        self.0.extend([&b"'"[..], &setting.replace("'", r"'\''"), b"'"].concat());
    }

    pub(crate) fn into_value(self) -> OsString {
        self.0.into_os_string_lossy()
    }
}
