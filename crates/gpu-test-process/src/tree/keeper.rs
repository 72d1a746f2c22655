//! The keeper: a small process between this program and a child, which is called the leader.
//!
//! The keeper is a subreaper: it inherits the leader's orphans, so every process of the tree stays
//! below it. That shows which tree a leftover process belongs to when several run at once, and
//! leaves the calling program's own state alone. `Tree::adopt` describes the keeper's protocol.
//!
//! The keeper is a fork of a program that may have threads, and never calls `exec`. So nothing that
//! it runs may allocate, lock or panic.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::net::SendFlags;
use rustix::process::{self as sys, Pid, Signal, WaitOptions};

use crate::process::python::{CLEAN_UP_LIMIT, is_clean_up};
use crate::process::table::parse;

/// How long the tree has between the interrupt and the kill, if this program has died.
const GRACE: Duration = Duration::from_secs(1);

/// Makes `command` start below a keeper. `socket` is the keeper's end of the connection to this
/// program, and must stay open until `command` has been spawned.
pub(crate) fn start_below_keeper(command: &mut Command, socket: RawFd) {
    // SAFETY: `fork_keeper` makes only async-signal-safe system calls.
    unsafe { command.pre_exec(move || fork_keeper(socket)) };
}

/// Forks. The child returns, to run the command; the parent stays behind as its keeper.
fn fork_keeper(socket: RawFd) -> io::Result<()> {
    sys::setsid()?;
    sys::set_child_subreaper(Some(sys::getpid()))?;
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: each set is filled before it is read, and this process has one thread.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => libc::sigprocmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()),
            leader => {
                run_keeper(leader, BorrowedFd::borrow_raw(socket));
                libc::_exit(0)
            }
        };
    }
    // In a group of its own, the child can signal that group without reaching the keeper. It must not
    // lead a session, in which `setpgrp` would be refused.
    sys::setpgid(None, None)?;
    sys::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(())
}

/// The keeper's main loop. Reaps until no process is left, and ends them all once `socket` says so.
fn run_keeper(leader: i32, socket: BorrowedFd<'_>) {
    let _ = sys::chdir(c"/");
    each_number_in(c"/proc/self/fd", |folder, fd, _| {
        if fd != socket.as_raw_fd() && fd != folder.as_raw_fd() {
            // SAFETY: no code that owns this descriptor runs again in this process.
            unsafe { libc::close(fd) };
        }
    });
    let send = |number: i32| rustix::net::send(socket, &number.to_ne_bytes(), SendFlags::NOSIGNAL);
    let _ = send(sys::getpid().as_raw_pid());
    let _ = send(leader);

    let Some(child_exits) = watch_child_exits() else { return };
    // Until the leader is reaped, no other process group can have its id.
    let mut group = Pid::from_raw(leader);
    // When the keeper was told to end the tree, and how long after that it starts to kill.
    let mut ending: Option<(Instant, Duration)> = None;
    loop {
        let reaped = sys::wait(WaitOptions::NOHANG);
        if let Ok(Some((pid, _))) = reaped {
            remove_openmp_file(pid);
        }
        match reaped {
            Ok(Some((pid, status))) if pid.as_raw_pid() == leader => {
                group = None;
                let _ = send(status.as_raw());
            }
            Ok(Some(_)) => {}
            Ok(None) => {
                let mut fds =
                    [PollFd::new(&child_exits, PollFlags::IN), PollFd::new(&socket, PollFlags::IN)];
                if let Some((since, grace)) = ending {
                    if let Some(killing_for) = since.elapsed().checked_sub(grace) {
                        kill_children(killing_for < CLEAN_UP_LIMIT);
                    }
                    let _ =
                        poll(&mut fds[..1], Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 }));
                } else if poll(&mut fds, None).is_ok() && !fds[1].revents().is_empty() {
                    ending = Some((Instant::now(), read_grace(socket, group)));
                }
                let _ = rustix::io::read(&child_exits, &mut [0; 1024]);
            }
            Err(_) => return,
        }
    }
}

/// The OpenMP library of LLVM and Intel keeps a file for each process, and removes it only on a normal
/// exit. They would fill a long-lived machine's `/dev/shm`.
fn remove_openmp_file(pid: Pid) {
    let mut name = [0; 64];
    let (pid, user) = (pid.as_raw_pid(), sys::getuid().as_raw());
    let _ = write!(&mut name[..], "/dev/shm/__KMP_REGISTERED_LIB_{pid}_{user}");
    if let Ok(name) = CStr::from_bytes_until_nul(&name) {
        let _ = rustix::fs::unlink(name);
    }
}

/// Returns how long to wait before killing. If that is any time at all, interrupts `group` first.
fn read_grace(socket: BorrowedFd<'_>, group: Option<Pid>) -> Duration {
    if rustix::io::read(socket, &mut [0]) == Ok(1) {
        return Duration::ZERO;
    }
    if let Some(group) = group {
        let _ = sys::kill_process_group(group, Signal::INT);
    }
    GRACE
}

/// A descriptor that becomes readable when a child ends.
fn watch_child_exits() -> Option<OwnedFd> {
    let mut set = MaybeUninit::uninit();
    // SAFETY: the set is filled before it is read, and nothing else owns the new descriptor.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        let fd = libc::signalfd(-1, set.as_ptr(), libc::SFD_NONBLOCK);
        if fd < 0 { None } else { Some(OwnedFd::from_raw_fd(fd)) }
    }
}

/// Kills direct children only, whose ids cannot be reused until we reap them. Their children then
/// become ours, and are killed in the next round.
fn kill_children(spares_clean_up: bool) {
    let me = sys::getpid().as_raw_pid();
    each_number_in(c"/proc", |proc, pid, name| {
        let mut line = [0; 1024];
        let read = |file: &CStr, line: &mut [u8]| {
            rustix::fs::openat(proc, name, OFlags::DIRECTORY, Mode::empty())
                .and_then(|folder| rustix::fs::openat(folder, file, OFlags::RDONLY, Mode::empty()))
                .and_then(|file| rustix::io::read(file, line))
                .ok()
        };
        let stat = read(c"stat", &mut line).and_then(|length| parse(line.get(..length)?));
        if let Some(pid) = Pid::from_raw(pid)
            && stat.is_some_and(|stat| stat.parent == me)
            && !(spares_clean_up && read(c"cmdline", &mut line).is_some() && is_clean_up(&line))
        {
            let _ = sys::kill_process(pid, Signal::KILL);
        }
    });
}

/// Visits the entries of a folder whose names are numbers.
fn each_number_in(path: &CStr, mut visit: impl FnMut(&OwnedFd, i32, &CStr)) {
    let Ok(folder) = rustix::fs::open(path, OFlags::DIRECTORY, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            visit(&folder, number, entry.file_name());
        }
    }
}
