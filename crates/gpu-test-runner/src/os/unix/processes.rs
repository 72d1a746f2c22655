//! Starting and interrupting processes.

use std::ffi::OsString;

use gpu_test_process::{Process, Signal};
use rustix::process::{self as system, Pid};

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

/// Does what Ctrl-C would: sends SIGINT to those of `processes` that are in the group of one of the
/// `sessions`. Returns them.
pub(crate) fn interrupt_sessions(sessions: &[Process], processes: &[Process]) -> Vec<Process> {
    let group = |process: &Process| system::getpgid(Some(Pid::from_raw(process.id())?)).ok();
    let groups: Vec<_> = sessions.iter().filter_map(group).collect();
    let mut members = processes.to_vec();
    members.retain(|process| group(process).is_some_and(|group| groups.contains(&group)));
    for process in &members {
        process.signal(Signal::INTERRUPT);
    }
    members
}

/// Ends a Python in a way that makes `faulthandler` print its stacks, even if the GIL is held.
pub(crate) fn abort(process: Process) {
    process.signal(Signal::ABORT);
}

/// Whether a process only waits for the real interpreter. On Unix such programs use `exec` instead.
pub(crate) fn is_python_stub(_: &Process) -> bool {
    false
}
