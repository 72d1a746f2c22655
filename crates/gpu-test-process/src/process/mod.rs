//! One process, as the system's process table has it.

pub(crate) mod python;
#[cfg_attr(unix, path = "signal/unix.rs")]
#[cfg_attr(windows, path = "signal/windows.rs")]
pub(crate) mod signal;
#[cfg_attr(target_os = "linux", path = "table/linux.rs")]
#[cfg_attr(target_os = "macos", path = "table/macos.rs")]
#[cfg_attr(windows, path = "table/windows.rs")]
pub(crate) mod table;

use std::collections::HashMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::exit::Signal;

/// A shorter value of a variable, such as `1` or `true`, is in many command lines by chance.
const MIN_HIDDEN_BYTES: usize = 6;

/// One process, identified by its id and its start time, so that a reused id is never mistaken for
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    pub(crate) started: u64,
}

/// A row of the process table.
pub(crate) struct Row {
    pub(crate) process: Process,
    pub(crate) parent: i32,
    #[cfg(any(target_os = "macos", all(unix, test)))]
    pub(crate) group: i32,
    pub(crate) running: bool,
}

impl Process {
    /// The calling process.
    pub fn current() -> io::Result<Self> {
        Self::find(std::process::id().cast_signed())
            .ok_or_else(|| io::Error::other("cannot read the process table"))
    }

    pub(crate) fn find(pid: i32) -> Option<Self> {
        table::row(pid).map(|row| row.process)
    }

    /// The process id.
    pub fn id(&self) -> i32 {
        self.pid
    }

    /// Whether the process is still running. A zombie is not.
    pub fn is_running(&self) -> bool {
        table::row(self.pid).is_some_and(|row| row.process == *self && row.running)
    }

    /// The process's arguments, joined by spaces.
    pub fn command_line(&self) -> String {
        table::command_line(self.pid)
    }

    /// As [`Self::command_line`], but with `${NAME}` for the value of each variable of the process, since
    /// that may be secret. If it has none that can be read, only the Python files among its arguments
    /// are kept.
    #[doc(hidden)]
    pub fn command_line_without_values(&self) -> String {
        let command = self.command_line();
        let (program, arguments) = command.split_at(command.find(' ').unwrap_or(command.len()));
        let entries = table::environment(self.pid);
        let mut variables: Vec<_> = entries.iter().filter_map(|it| it.split_once('=')).collect();
        if variables.is_empty() {
            let is_script = |word: &&str| Path::new(word).extension() == Some("py".as_ref());
            let scripts = arguments.split(' ').filter(is_script);
            return [program].into_iter().chain(scripts).collect::<Vec<_>>().join(" ");
        }
        let mut rest = arguments;
        variables.retain(|(_, value)| value.len() >= MIN_HIDDEN_BYTES);
        variables.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        let mut shown = program.to_owned();
        while let Some(next) = rest.chars().next() {
            if let Some((name, value)) = variables.iter().find(|(_, it)| rest.starts_with(it)) {
                shown.extend(["${", name, "}"]);
                rest = &rest[value.len()..];
            } else {
                shown.push(next);
                rest = &rest[next.len_utf8()..];
            }
        }
        shown
    }

    /// The value that an environment variable had when the process started. Always `None` on
    /// Windows.
    pub fn variable(&self, name: &str) -> Option<String> {
        let entries = table::environment(self.pid);
        entries.iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    /// Whether the process's program, or a library that it has loaded, has a file name that starts
    /// with `prefix`. On macOS only the program is checked.
    #[doc(hidden)]
    pub fn has_loaded(&self, prefix: &str) -> bool {
        table::loaded(self.pid).iter().any(|name| name.starts_with(prefix))
    }

    /// Sends a signal, unless the process has ended. On Linux, [`Signal::ABORT`] leaves no core
    /// file.
    ///
    /// Windows cannot interrupt a single process: there [`Signal::INTERRUPT`] does nothing, and any
    /// other signal ends the process at once. See [`Tree::signal`](crate::Tree::signal).
    pub fn signal(&self, signal: Signal) {
        signal::send(*self, signal);
    }

    /// The running processes below this one, parents before their children.
    pub fn descendants(&self) -> Vec<Self> {
        if self.is_running() { below(vec![self.pid], table::rows()) } else { Vec::new() }
    }
}

/// The running processes below `parents`, parents before their children.
pub(crate) fn below(mut parents: Vec<i32>, rows: Vec<Row>) -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Row>> = HashMap::new();
    for row in rows {
        children.entry(row.parent).or_default().push(row);
    }
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for row in children.remove(&parent).unwrap_or_default() {
            parents.push(row.process.pid);
            if row.running {
                found.push(row.process);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_id_is_another_process() {
        let me = Process::current().unwrap();
        assert!(me.is_running());
        assert!(!Process { started: me.started + 1, ..me }.is_running());
    }

    #[test]
    fn a_process_tells_what_it_runs() {
        let me = Process::current().unwrap();
        assert!(me.command_line().contains("gpu_test_process"));
        assert!(me.has_loaded("gpu_test_process") && !me.has_loaded("python"));
    }
}
