//! How a debugger reaches the user.

use std::path::PathBuf;

use serde::Serialize;

/// The user's terminal, which a worker takes over when a test enters the debugger.
#[derive(Clone, Debug, Serialize)]
#[allow(clippy::exhaustive_structs, reason = "only this project's crates use it")]
pub struct Terminal {
    /// Opens the user's keyboard.
    pub input: PathBuf,
    /// Opens the user's screen. With `None`, the debugger's output is passed on like any other.
    pub output: Option<PathBuf>,
}
