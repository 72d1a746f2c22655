//! The process table, read from `/proc`.

use std::collections::HashMap;
use std::{fs, io};

use rustix::process::{Pid, Resource, Rlimit};
use serde::{Deserialize, Serialize};

use crate::Signal;

/// One process. It is known by its id and its start time, so a reused id is never mistaken for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    started: u64,
}

impl Process {
    /// The calling process.
    pub fn current() -> io::Result<Self> {
        Self::find(rustix::process::getpid().as_raw_pid())
            .ok_or_else(|| io::Error::other("cannot read /proc"))
    }

    pub(crate) fn find(pid: i32) -> Option<Self> {
        Stat::read(pid).map(|stat| Self { pid, started: stat.started })
    }

    /// The process id.
    pub fn id(&self) -> i32 {
        self.pid
    }

    /// Whether it still runs. A zombie does not.
    pub fn is_running(&self) -> bool {
        Stat::read(self.pid).is_some_and(|stat| stat.started == self.started && stat.running)
    }

    /// Its arguments, joined by spaces.
    pub fn command_line(&self) -> String {
        self.strings("cmdline").join(" ")
    }

    /// The value that an environment variable had when it started.
    pub fn variable(&self, name: &str) -> Option<String> {
        let entries = self.strings("environ");
        entries.iter().find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    /// Whether it runs or has loaded a file whose name starts with `prefix`.
    pub fn has_loaded(&self, prefix: &str) -> bool {
        let maps = fs::read(format!("/proc/{}/maps", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&maps)
            .lines()
            .filter_map(|line| line.rsplit_once('/'))
            .any(|(_, name)| name.starts_with(prefix))
    }

    /// Sends a signal, unless the process is gone. It leaves no core file.
    pub fn signal(&self, signal: Signal) {
        let number = rustix::process::Signal::from_named_raw(signal.number());
        if let (Some(pid), Some(number), true) =
            (Pid::from_raw(self.pid), number, self.is_running())
        {
            // Either call fails only if the process just ended or belongs to another user.
            if signal == Signal::ABORT {
                let none = Rlimit { current: Some(0), maximum: Some(0) };
                let _ = rustix::process::prlimit(Some(pid), Resource::Core, none);
            }
            let _ = rustix::process::kill_process(pid, number);
        }
    }

    /// The running processes below this one, parents before their children.
    pub fn descendants(&self) -> Vec<Self> {
        if !self.is_running() {
            return Vec::new();
        }
        let mut children: HashMap<i32, Vec<(i32, Stat)>> = HashMap::new();
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            if let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && let Some(stat) = Stat::read(pid)
            {
                children.entry(stat.parent).or_default().push((pid, stat));
            }
        }
        let (mut found, mut parents) = (Vec::new(), vec![self.pid]);
        while let Some(parent) = parents.pop() {
            for (pid, stat) in children.remove(&parent).unwrap_or_default() {
                parents.push(pid);
                found.extend(stat.running.then_some(Self { pid, started: stat.started }));
            }
        }
        found
    }

    fn strings(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.split('\0').filter(|part| !part.is_empty()).map(String::from).collect()
    }
}

/// The fields of `/proc/PID/stat` that matter here.
pub(crate) struct Stat {
    pub(crate) parent: i32,
    started: u64,
    running: bool,
}

impl Stat {
    fn read(pid: i32) -> Option<Self> {
        Self::parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
    }

    /// Does not allocate, so a keeper may call it.
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        // The name before this point is the process's own choice, and may hold any bytes.
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        let mut fields = str::from_utf8(line.get(name_end + 1..)?).ok()?.split_ascii_whitespace();
        let state = fields.next()?;
        let parent = fields.next()?.parse().ok()?;
        let threads: u32 = fields.nth(15)?.parse().ok()?;
        let started = fields.nth(1)?.parse().ok()?;
        // A process whose main thread has ended shows as a zombie while its other threads run.
        Some(Self { parent, started, running: !matches!(state, "Z" | "X") || threads > 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_forge_the_fields_after_it() {
        let line = b"7 (a) Z 1 \xff) S 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 9001 0 0";
        let stat = Stat::parse(line).unwrap();
        assert_eq!((stat.parent, stat.started, stat.running), (42, 9001, true));
    }

    #[test]
    fn a_reused_id_is_another_process() {
        let me = Process::current().unwrap();
        assert!(me.is_running());
        assert!(!Process { started: me.started + 1, ..me }.is_running());
    }
}
