//! The code for Linux and macOS. `windows.rs` has the same items.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use gpu_test_env::Environment;
use gpu_test_runner::Terminal;
pub(crate) use shell_words::split as split_words;

pub(crate) const LIST_SEPARATOR: char = ':';
/// Where a virtual or conda environment has its interpreter.
pub(crate) const PYTHONS: &[&str] = &["bin/python"];
/// Where a virtual or conda environment has its programs.
pub(crate) const PROGRAM_FOLDERS: &[&str] = &["bin"];
pub(crate) const BASH_READS_CRLF: bool = false;

/// Just calls `main`, since the main thread's stack is 8 MiB already.
pub(crate) fn with_large_stack(main: fn() -> ExitCode) -> ExitCode {
    main()
}

/// Whether a variable holds a list of folders.
pub(crate) fn is_list(name: &str) -> bool {
    name.ends_with("PATH")
}

pub(crate) fn own_program() -> PathBuf {
    // A checkout or a set-up step may have removed the file that is running.
    let program = env::current_exe().ok().filter(|path| path.exists() || cfg!(target_os = "macos"));
    program.unwrap_or_else(|| "/proc/self/exe".into())
}

/// Replaces this process with `program`. Returns only if that cannot be started.
pub(crate) fn exec(
    environment: &Environment,
    program: &OsStr,
    arguments: &[OsString],
) -> io::Error {
    let mut command = environment.command(program);
    gpu_test_process::limits::restore_open_files(&mut command);
    command.args(arguments).exec()
}

pub(crate) fn make_executable(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// How a process that is detached from this one's terminal can open its input and its output.
pub(crate) fn terminal() -> Option<Terminal> {
    if cfg!(target_os = "linux") {
        let path = |number| PathBuf::from(format!("/proc/{}/fd/{number}", std::process::id()));
        // A file that is opened again has a position of its own, and would overwrite our lines.
        let output = Some(path(1)).filter(|output| !output.is_file());
        return Some(Terminal { input: path(0), output });
    }
    let name = |stream: BorrowedFd<'_>| {
        let name = rustix::termios::ttyname(stream, Vec::new()).ok()?;
        Some(PathBuf::from(OsString::from_vec(name.into_bytes())))
    };
    Some(Terminal { input: name(io::stdin().as_fd())?, output: name(io::stdout().as_fd()) })
}

pub(crate) fn is_executable(file: &fs::Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0
}

/// Whether this process is root's, and `path` is another user's.
pub(crate) fn is_foreign_to_root(path: &Path) -> bool {
    rustix::process::geteuid().is_root()
        && path.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::uid(&found) != 0)
}
