//! The process table, read through process handles and Tool Help snapshots.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{FILETIME, HANDLE, UNICODE_STRING, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, MODULEENTRY32W, Module32FirstW, Module32NextW, PROCESSENTRY32W,
    Process32FirstW, Process32NextW, TH32CS_SNAPMODULE, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, OpenProcess, PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE,
    WaitForSingleObject,
};

use crate::process::{Process, Row};
use crate::win32::{check, own, size};

const COMMAND_LINE_CLASS: u32 = 60;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtQueryInformationProcess(
        process: HANDLE,
        class: u32,
        buffer: *mut CommandLine,
        size: u32,
        filled: *mut u32,
    ) -> i32;
}

#[repr(C)]
struct CommandLine {
    string: UNICODE_STRING,
    text: [u16; 1 << 15],
}

type Step<T> = unsafe extern "system" fn(HANDLE, *mut T) -> i32;

pub(super) fn open(pid: i32, access: u32) -> Option<OwnedHandle> {
    // SAFETY: the handle is new.
    unsafe { own(OpenProcess(access, 0, pid.cast_unsigned())) }.ok()
}

/// Reads one process. `parent` is left 0, since only the snapshot in [`rows`] has it.
pub(crate) fn row(pid: i32) -> Option<Row> {
    let owned = open(pid, PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE)?;
    let handle = owned.as_raw_handle();
    let [created, exited, kernel, user] = &mut [FILETIME::default(); 4];
    // SAFETY: the handle is open, and the pointers are valid.
    let running = unsafe {
        check(GetProcessTimes(handle, created, exited, kernel, user)).ok()?;
        WaitForSingleObject(handle, 0) == WAIT_TIMEOUT
    };
    let started = u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime);
    Some(Row { process: Process { pid, started }, parent: 0, running })
}

pub(crate) fn rows() -> Vec<Row> {
    let mut blank = PROCESSENTRY32W::default();
    blank.dwSize = size(&blank);
    let mut rows: Vec<_> = list(TH32CS_SNAPPROCESS, 0, blank, [Process32FirstW, Process32NextW])
        .iter()
        .filter_map(|entry| {
            let parent = entry.th32ParentProcessID.cast_signed();
            Some(Row { parent, ..row(entry.th32ProcessID.cast_signed())? })
        })
        .collect();
    // An orphan keeps its dead parent's id, which a younger process may have by now.
    let starts: HashMap<_, _> =
        rows.iter().map(|row| (row.process.id(), row.process.started)).collect();
    rows.retain(|row| starts.get(&row.parent).is_some_and(|&start| start <= row.process.started));
    rows
}

/// The process's command line or, if that cannot be read, the name of its program.
pub(crate) fn command_line(pid: i32) -> String {
    let whole = open(pid, PROCESS_QUERY_LIMITED_INFORMATION).and_then(|handle| {
        // SAFETY: all zeroes are a valid value.
        let mut line = unsafe { Box::<CommandLine>::new_zeroed().assume_init() };
        let handle = handle.as_raw_handle();
        let size = size(&*line);
        // SAFETY: the handle is open, and the buffer has the size given.
        let status = unsafe {
            NtQueryInformationProcess(handle, COMMAND_LINE_CLASS, &raw mut *line, size, null_mut())
        };
        if status < 0 { None } else { Some(text(&line.text)) }
    });
    whole.or_else(|| loaded(pid).into_iter().next()).unwrap_or_default()
}

pub(crate) fn environment(_: i32) -> Vec<String> {
    Vec::new()
}

/// Windows cannot interrupt a single process.
pub(crate) fn ignores_interrupt(_: i32) -> bool {
    true
}

pub(crate) fn loaded(pid: i32) -> Vec<String> {
    let mut blank = MODULEENTRY32W::default();
    blank.dwSize = size(&blank);
    let modules = list(TH32CS_SNAPMODULE, pid, blank, [Module32FirstW, Module32NextW]);
    modules.iter().map(|module| text(&module.szModule).to_lowercase()).collect()
}

fn list<T: Copy>(kind: u32, pid: i32, mut entry: T, [first, next]: [Step<T>; 2]) -> Vec<T> {
    let mut entries = Vec::new();
    // SAFETY: the handle is new, and `entry` states its own size.
    unsafe {
        if let Ok(snapshot) = own(CreateToolhelp32Snapshot(kind, pid.cast_unsigned())) {
            let mut step = first;
            while step(snapshot.as_raw_handle(), &raw mut entry) != 0 {
                entries.push(entry);
                step = next;
            }
        }
    }
    entries
}

fn text(units: &[u16]) -> String {
    String::from_utf16_lossy(units.split(|&unit| unit == 0).next().unwrap_or_default())
}
