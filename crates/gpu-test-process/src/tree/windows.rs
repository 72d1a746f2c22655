//! A tree on Windows: a job object. The system kills a job when its handle closes.

#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::time::Duration;

use tokio::process::Child;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{CREATE_NEW_PROCESS_GROUP, CREATE_SUSPENDED};

use crate::exit::{self, Exit, Signal};
use crate::process::{Process, table};
use crate::win32::{check, own, size};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_LISTED: usize = 2000;

#[link(name = "ntdll")]
unsafe extern "system" {
    /// `ResumeThread` needs the handle of the first thread, which `Command` does not give out.
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for many ids.
#[repr(C)]
struct Members {
    assigned: u32,
    listed: u32,
    ids: [usize; MAX_LISTED],
}

#[derive(Debug)]
pub(crate) struct Handle {
    job: OwnedHandle,
    child: Child,
    pub(crate) leader: Option<Process>,
}

impl Handle {
    #[allow(clippy::unused_async, reason = "other systems have to wait")]
    pub(crate) async fn start(command: Command) -> io::Result<Self> {
        let job = create_job()?;
        // Start the leader suspended: a child that it started before joining the job would escape.
        let child = tokio::process::Command::from(command)
            .creation_flags(CREATE_SUSPENDED | CREATE_NEW_PROCESS_GROUP)
            .kill_on_drop(true)
            .spawn()?;
        let process = child.raw_handle().ok_or(io::ErrorKind::BrokenPipe)?;
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(job.as_raw_handle(), process) })?;
        let leader = child.id().and_then(|pid| Process::find(pid.cast_signed()));
        // SAFETY: the handle is open.
        match unsafe { NtResumeProcess(process) } {
            0.. => Ok(Self { job, child, leader }),
            status => Err(io::Error::other(format!("cannot resume it: status {status:#X}"))),
        }
    }

    pub(crate) async fn wait(&mut self) -> Exit {
        let code = self.child.wait().await.ok().and_then(|status| status.code());
        code.map_or(Exit::Signal(Signal::KILL), exit::system::from_status)
    }

    pub(crate) async fn wait_until_empty(&mut self) {
        while !self.processes().is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    pub(crate) fn processes(&self) -> Vec<Process> {
        let mut members = Members { assigned: 0, listed: 0, ids: [0; MAX_LISTED] };
        let job = self.job.as_raw_handle();
        let length = size(&members);
        // SAFETY: the buffer has the size given. If it is too small, it is filled.
        unsafe {
            let buffer = (&raw mut members).cast();
            QueryInformationJobObject(job, JobObjectBasicProcessIdList, buffer, length, null_mut())
        };
        let ids = members.ids.iter().take(members.listed as usize);
        let rows = ids.filter_map(|&id| table::row(id.try_into().ok()?));
        let mut processes: Vec<_> = rows.filter(|row| row.running).map(|row| row.process).collect();
        processes.sort_by_key(|process| process.started);
        processes
    }

    pub(crate) fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), exit::system::code(Signal::KILL)) };
    }
}

fn create_job() -> io::Result<OwnedHandle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    // Without `DIE_ON_UNHANDLED_EXCEPTION`, a crash would wait for someone to close a dialog.
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    // SAFETY: the handle is new, and the buffer has the size given.
    unsafe {
        let job = own(CreateJobObjectW(null(), null()))?;
        let class = JobObjectExtendedLimitInformation;
        let buffer = (&raw const limits).cast();
        check(SetInformationJobObject(job.as_raw_handle(), class, buffer, size(&limits)))?;
        Ok(job)
    }
}
