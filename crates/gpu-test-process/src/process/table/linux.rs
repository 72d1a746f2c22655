//! The process table, read from `/proc`.

use std::fs;

use rustix::process::{Pid, Resource, Rlimit};

use crate::Signal;
use crate::process::{Process, Row};

pub(crate) fn row(pid: i32) -> Option<Row> {
    parse(&fs::read(format!("/proc/{pid}/stat")).ok()?)
}

pub(crate) fn rows() -> Vec<Row> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| row(entry.file_name().to_str()?.parse().ok()?)).collect()
}

pub(crate) fn command_line(pid: i32) -> String {
    strings(pid, "cmdline").join(" ")
}

pub(crate) fn environment(pid: i32) -> Vec<String> {
    strings(pid, "environ")
}

pub(crate) fn loaded(pid: i32) -> Vec<String> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1.into())).collect()
}

pub(crate) fn ignores_interrupt(pid: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (Signal::INTERRUPT.number() - 1)) != 0)
}

pub(crate) fn forbid_core_file(pid: Pid) {
    let none = Rlimit { current: Some(0), maximum: Some(0) };
    let _ = rustix::process::prlimit(Some(pid), Resource::Core, none);
}

fn strings(pid: i32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').filter(|part| !part.is_empty()).map(String::from).collect()
}

/// Reads `/proc/PID/stat`. Does not allocate, so a keeper may call it.
pub(crate) fn parse(line: &[u8]) -> Option<Row> {
    let pid = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.parse().ok()?;
    // The process's name comes before the last `)`. The process chooses it, so it may hold any
    // bytes.
    let name_end = line.iter().rposition(|&byte| byte == b')')?;
    let rest = str::from_utf8(line.get(name_end + 1..)?).ok()?;
    let field = |index| rest.split_ascii_whitespace().nth(index);
    let threads: u32 = field(17)?.parse().ok()?;
    Some(Row {
        process: Process { pid, started: field(19)?.parse().ok()? },
        parent: field(1)?.parse().ok()?,
        #[cfg(test)]
        group: field(2)?.parse().ok()?,
        // A process whose main thread has ended shows as a zombie while its other threads run.
        running: !matches!(field(0)?, "Z" | "X") || threads > 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_cannot_forge_the_fields_after_it() {
        let line = b"7 (a) Z 1 \xff) S 42 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 9001 0 0";
        let row = parse(line).unwrap();
        assert_eq!(row.process, Process { pid: 7, started: 9001 });
        assert_eq!((row.parent, row.running), (42, true));
    }
}
