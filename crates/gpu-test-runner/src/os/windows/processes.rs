//! Starting and interrupting processes.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use gpu_test_process::Process;
use windows_sys::Win32::Foundation::CloseHandle;
use windows_sys::Win32::System::Threading::{EVENT_MODIFY_STATE, OpenEventW, SetEvent};

/// Variables for every Python, unless the user has set them.
///
/// Children inherit the first, and so leave a stack when they crash. Without the second, Python
/// writes to a pipe in the ANSI code page.
pub(crate) const PYTHON_DEFAULTS: [(&str, &str); 2] =
    [("PYTHONFAULTHANDLER", "1"), ("PYTHONIOENCODING", "utf-8:backslashreplace")];
/// Whether bash's path lists are Python's, so that `bash_env.sh` can mend `PYTHONPATH`.
pub(crate) const HAS_NATIVE_BASH: bool = false;

/// The words that run the shell command that follows them.
///
/// `cmd` is no stand-in for bash: it would run the first line alone, and might well succeed.
pub(crate) fn shell() -> Vec<OsString> {
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    // The `bash.exe` in these folders starts WSL, which is another machine.
    let is_wsl = |folder: &&PathBuf| {
        let name = folder.file_name().unwrap_or_default();
        name.eq_ignore_ascii_case("System32") || name.eq_ignore_ascii_case("WindowsApps")
    };
    let gits = path.iter().filter(|folder| folder.join("git.exe").is_file());
    let mut places = (path.iter().filter(|folder| !is_wsl(folder)).cloned())
        .chain(gits.filter_map(|folder| Some(folder.parent()?.join("bin"))))
        .map(|folder| folder.join("bash.exe"));
    let usual = || r"C:\Program Files\Git\bin\bash.exe".into();
    let bash = places.find(|bash| bash.is_file()).unwrap_or_else(usual);
    vec![bash.into(), "-eo".into(), "pipefail".into(), "-c".into()]
}

/// Interrupts the sessions alone, and returns them. No other process listens.
pub(crate) fn interrupt_sessions(sessions: &[Process], _: &[Process]) -> Vec<Process> {
    for &session in sessions {
        raise("SIGINT", session);
    }
    sessions.to_vec()
}

/// Ends a Python in a way that makes `faulthandler` print its stacks, even if the GIL is held.
pub(crate) fn abort(process: Process) {
    raise("SIGABRT", process);
}

/// Sets the event on which a worker or an attached session raises `signal`, in `_windows.py`. Any other
/// process is left as it is.
#[allow(unsafe_code)]
fn raise(signal: &str, process: Process) {
    let name: Vec<u16> = format!("gpu-test-{signal}-{}\0", process.id()).encode_utf16().collect();
    // SAFETY: the name ends in a zero, and the handle is used only while it is open.
    unsafe {
        let event = OpenEventW(EVENT_MODIFY_STATE, 0, name.as_ptr());
        if !event.is_null() {
            // If the process has ended, the name may be that of another run's process.
            if process.is_running() {
                SetEvent(event);
            }
            CloseHandle(event);
        }
    }
}

/// Whether a process only waits for the real interpreter, as a virtual environment's `python.exe`
/// does.
pub(crate) fn is_python_stub(process: &Process) -> bool {
    process.has_loaded("python.exe") && !process.has_loaded("python3")
}
