//! The process table, read through libproc and `sysctl`.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::null_mut;

use rustix::process::Pid;

use crate::process::{Process, Row};

/// Process ids end at 99,999.
const MAX_PROCESSES: usize = 100_000;
/// `ARG_MAX`.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

pub(crate) fn row(pid: i32) -> Option<Row> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = i32::try_from(size_of_val(&info)).ok()?;
    // SAFETY: the buffer has the size given, and all zeroes are a valid value of its type.
    let (filled, info) = unsafe {
        let buffer = info.as_mut_ptr().cast();
        (libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, buffer, size), info.assume_init())
    };
    if filled != size {
        return None;
    }
    Some(Row {
        process: Process { pid, started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec },
        parent: info.pbi_ppid.cast_signed(),
        group: info.pbi_pgid.cast_signed(),
        running: info.pbi_status != libc::SZOMB,
    })
}

pub(crate) fn rows() -> Vec<Row> {
    let mut pids = vec![0_i32; MAX_PROCESSES];
    let size = i32::try_from(size_of_val(&pids[..])).unwrap_or(0);
    // SAFETY: the buffer has the size given.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size) };
    pids.truncate(usize::try_from(count).unwrap_or(0));
    pids.into_iter().filter_map(row).collect()
}

pub(crate) fn command_line(pid: i32) -> String {
    start_of(pid).map(|start| start.arguments.join(" ")).unwrap_or_default()
}

pub(crate) fn environment(pid: i32) -> Vec<String> {
    start_of(pid).map(|start| start.environment).unwrap_or_default()
}

pub(crate) fn loaded(pid: i32) -> Vec<String> {
    let name = |start: Start| start.program.rsplit('/').next().map(String::from);
    start_of(pid).and_then(name).into_iter().collect()
}

/// macOS does not tell.
pub(crate) fn ignores_interrupt(_: i32) -> bool {
    false
}

/// Does nothing: on macOS one process cannot set another's limits, and core files are off by
/// default.
pub(crate) fn forbid_core_file(_: Pid) {}

/// What a process was started with.
struct Start {
    program: String,
    arguments: Vec<String>,
    environment: Vec<String>,
}

/// Reads `KERN_PROCARGS2`: the number of arguments, the program, padding, and then each string.
fn start_of(pid: i32) -> Option<Start> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut bytes = vec![0_u8; MAX_ARGUMENT_BYTES];
    let mut size = bytes.len();
    // SAFETY: `name` has three parts, and the buffer has the size given.
    let failed = unsafe {
        libc::sysctl(name.as_mut_ptr(), 3, bytes.as_mut_ptr().cast(), &raw mut size, null_mut(), 0)
    };
    let (count, rest) = bytes.get(..size).filter(|_| failed == 0)?.split_first_chunk()?;
    let text = String::from_utf8_lossy(rest);
    let (program, rest) = text.split_once('\0')?;
    let mut strings = rest.trim_start_matches('\0').split('\0').map(String::from);
    let arguments = strings.by_ref().take(i32::from_ne_bytes(*count).try_into().ok()?).collect();
    let environment = strings.take_while(|entry| !entry.is_empty()).collect();
    Some(Start { program: program.into(), arguments, environment })
}
