//! The code for Windows. `unix.rs` has the same items.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, io, panic, thread};

use gpu_test_env::Environment;
use gpu_test_runner::Terminal;
use tokio::signal::windows::{ctrl_break, ctrl_c};

pub(crate) const LIST_SEPARATOR: char = ';';
/// Where a virtual or conda environment has its interpreter.
pub(crate) const PYTHONS: &[&str] = &[r"Scripts\python.exe", "python.exe"];
/// Where a virtual or conda environment has its programs.
pub(crate) const PROGRAM_FOLDERS: &[&str] = &[r"Library\bin", "Scripts"];
pub(crate) const BASH_READS_CRLF: bool = true;

/// Calls `main` on a thread with a stack of 8 MiB, as on Unix. The main thread's is only 1 MiB.
pub(crate) fn with_large_stack(main: fn() -> ExitCode) -> ExitCode {
    match thread::Builder::new().name("main".into()).stack_size(8 << 20).spawn(main) {
        Ok(thread) => thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
        Err(_) => main(),
    }
}

/// Whether a variable holds a list of folders.
pub(crate) fn is_list(name: &str) -> bool {
    name.to_ascii_uppercase().ends_with("PATH")
}

/// Git's bash runs any file that begins with `#!`, so this only checks that the file is there.
pub(crate) fn make_executable(path: &Path) -> io::Result<()> {
    path.metadata().map(drop)
}

pub(crate) fn own_program() -> PathBuf {
    env::current_exe().unwrap_or_else(|_| "gpu-test.exe".into())
}

/// Runs `program` and exits as it does. Returns only if it cannot be started.
pub(crate) fn exec(
    environment: &Environment,
    program: &OsStr,
    arguments: &[OsString],
) -> io::Error {
    // The console sends these to the program too, and it decides what they mean.
    let _ignored = (ctrl_c(), ctrl_break());
    // `Command` would not find a batch file, and would find WSL's bash.
    let Some(program) = environment.which(program) else { return io::ErrorKind::NotFound.into() };
    match environment.command(program).args(arguments).status() {
        #[expect(clippy::exit, reason = "an `ExitCode` has 8 of the 32 bits")]
        Ok(status) => process::exit(status.code().unwrap_or(1)),
        Err(error) => error,
    }
}

/// How another process of this console can open its input and its output.
pub(crate) fn terminal() -> Option<Terminal> {
    let terminal = Terminal { input: "CONIN$".into(), output: Some("CONOUT$".into()) };
    Some(terminal).filter(|_| io::stdin().is_terminal())
}

/// Splits as a POSIX shell would, except that a backslash is part of a path and escapes nothing.
pub(crate) fn split_words(text: &str) -> Result<Vec<String>, shell_words::ParseError> {
    let words = shell_words::split(&text.replace('\\', "\0"))?;
    Ok(words.iter().map(|word| word.replace('\0', r"\")).collect())
}

pub(crate) fn is_executable(_file: &std::fs::Metadata) -> bool {
    false
}

pub(crate) fn is_foreign_to_root(_path: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_backslashes_quoted_or_not() {
        let words = split_words(r#"C:\py\python.exe "D:\a b\" '\\host\c'"#).unwrap();
        assert_eq!(words, [r"C:\py\python.exe", r"D:\a b\", r"\\host\c"]);
    }
}
