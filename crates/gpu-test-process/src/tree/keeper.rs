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
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, RawDir};
use rustix::net::SendFlags;
use rustix::process::{self as sys, Pid, Signal, WaitOptions};

use crate::process::table::parse;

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
    // In a session of its own, the child can signal its whole group without reaching the keeper.
    sys::setsid()?;
    sys::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(())
}

/// The keeper's main loop. Reaps until no process is left, and kills them all once `socket` closes.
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
    let mut ending = false;
    loop {
        match sys::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) if pid.as_raw_pid() == leader => drop(send(status.as_raw())),
            Ok(Some(_)) => {}
            Ok(None) => {
                let mut fds =
                    [PollFd::new(&child_exits, PollFlags::IN), PollFd::new(&socket, PollFlags::IN)];
                if ending {
                    kill_children();
                    let _ =
                        poll(&mut fds[..1], Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 }));
                } else {
                    let _ = poll(&mut fds, None);
                    ending = !fds[1].revents().is_empty();
                }
                let _ = rustix::io::read(&child_exits, &mut [0; 1024]);
            }
            Err(_) => return,
        }
    }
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
fn kill_children() {
    let me = sys::getpid().as_raw_pid();
    each_number_in(c"/proc", |proc, pid, name| {
        let mut line = [0; 1024];
        let stat = rustix::fs::openat(proc, name, OFlags::DIRECTORY, Mode::empty())
            .and_then(|folder| rustix::fs::openat(folder, c"stat", OFlags::RDONLY, Mode::empty()))
            .and_then(|file| rustix::io::read(file, &mut line))
            .ok()
            .and_then(|length| parse(line.get(..length)?));
        if let Some(pid) = Pid::from_raw(pid)
            && stat.is_some_and(|stat| stat.parent == me)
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
