//! What has to be known of Python's processes, to end them without harm.

use std::time::Duration;

use super::{Process, table};
use crate::Signal;

/// How long clean-up processes get once their clients are gone. torch's waits 2 s for a new client.
pub(crate) const CLEAN_UP_LIMIT: Duration = Duration::from_millis(2500);

/// What the command line of a clean-up process has: multiprocessing's and joblib's, that of Python 3.7,
/// and torch's. `_snapshot/keeper.py` in gpu-test-runner has the same list.
const CLEAN_UP_MARKS: [&[u8]; 3] =
    [b"resource_tracker import main", b"semaphore_tracker import main", b"torch_shm_manager"];

/// Does not allocate, so a keeper may call it.
pub(crate) fn is_clean_up(command_line: &[u8]) -> bool {
    CLEAN_UP_MARKS.iter().any(|&mark| command_line.windows(mark.len()).any(|part| part == mark))
}

impl Process {
    /// Whether the process frees other processes' shared memory after their death, and then exits.
    #[doc(hidden)]
    pub fn is_clean_up(&self) -> bool {
        is_clean_up(self.command_line().as_bytes())
    }

    /// Whether the process is a Python interpreter, or has one in it.
    #[doc(hidden)]
    pub fn is_python(&self) -> bool {
        // The name counts too: if a process's memory is closed to us, so is its list of libraries.
        let command = self.command_line();
        let program = command.split(' ').next().and_then(|path| path.rsplit('/').next());
        program.is_some_and(|name| name.to_lowercase().starts_with("python"))
            || self.has_loaded("python")
            || self.has_loaded("libpython")
    }

    /// Whether the process is a shell or a wrapper, such as `timeout`, that has started a Python.
    #[doc(hidden)]
    pub fn is_around_python(&self) -> bool {
        !self.is_python() && self.descendants().iter().any(Self::is_python)
    }

    /// Sends the signal on which the process cleans up and exits. Only SIGINT runs Python's `finally`
    /// blocks, while after SIGINT a shell may go on to its next command. On Windows this ends it at once.
    #[doc(hidden)]
    pub fn ask_to_stop(&self) {
        // What a script starts with `&` ignores SIGINT.
        let takes_interrupt = self.is_python() && !table::ignores_interrupt(self.id());
        self.signal(if takes_interrupt { Signal::INTERRUPT } else { Signal::TERMINATE });
    }
}
