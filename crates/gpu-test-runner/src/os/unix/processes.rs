//! Starting and interrupting processes.

use std::ffi::OsString;

use gpu_test_process::{Process, Signal, Tree};

/// Variables for every Python, unless the user has set them.
///
/// Ranks and other children inherit `PYTHONFAULTHANDLER`, and so leave a stack when they crash.
pub(crate) const PYTHON_DEFAULTS: [(&str, &str); 1] = [("PYTHONFAULTHANDLER", "1")];
/// Whether bash's path lists are Python's, so that `bash_env.sh` can mend `PYTHONPATH`.
pub(crate) const HAS_NATIVE_BASH: bool = true;

/// The words that run the shell command that follows them. As in a step of GitHub Actions, the
/// first command that fails ends the shell.
pub(crate) fn shell() -> Vec<OsString> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let has_bash = std::env::split_paths(&path).any(|folder| folder.join("bash").is_file());
    let words: &[&str] = if has_bash { &["bash", "-eo", "pipefail", "-c"] } else { &["sh", "-ec"] };
    words.iter().map(Into::into).collect()
}

/// Sends SIGINT to a job's sessions, and SIGTERM to the processes around them. After SIGINT a shell
/// would go on to its next command, while SIGTERM ends the shell and still runs its traps.
pub(crate) fn interrupt_sessions(tree: &Tree, sessions: &[Process]) {
    let theirs: Vec<_> = sessions.iter().flat_map(Process::descendants).collect();
    for process in tree.processes().iter().filter(|process| !theirs.contains(process)) {
        let is_session = sessions.contains(process);
        process.signal(if is_session { Signal::INTERRUPT } else { Signal::TERMINATE });
    }
}

/// Ends a Python in a way that makes `faulthandler` print its stacks, even if the GIL is held.
pub(crate) fn abort(process: Process) {
    process.signal(Signal::ABORT);
}

/// Whether a process only waits for the real interpreter. On Unix such programs use `exec` instead.
pub(crate) fn is_python_stub(_: &Process) -> bool {
    false
}
