//! Resource limits on Unix.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The most that macOS grants. A worker takes about six.
const WANTED_FILES: u64 = 10_240;

/// The limit that this process was given, if it has raised that.
static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises this process's soft limit on open files. Trees that start later still get the original.
pub fn raise_open_files() {
    let original = getrlimit(Resource::Nofile);
    let wanted = original.maximum.map_or(WANTED_FILES, |hard| hard.min(WANTED_FILES));
    if original.current.is_some_and(|soft| soft < wanted)
        && setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..original }).is_ok()
    {
        ORIGINAL.get_or_init(|| original);
    }
}

/// Makes `command` start with the limit as it was before [`raise_open_files`].
#[allow(unsafe_code)]
pub fn restore_open_files(command: &mut Command) {
    if let Some(&original) = ORIGINAL.get() {
        // SAFETY: this is one system call, which allocates nothing.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, original)?)) };
    }
}

pub(super) fn exhausted(code: i32) -> Option<&'static str> {
    match code {
        libc::EMFILE | libc::ENFILE => Some("open files"),
        // So says `fork`. Our sockets and pipes say it too, but then we wait.
        libc::EAGAIN => Some("processes"),
        libc::ENOMEM => Some("memory"),
        _ => None,
    }
}
