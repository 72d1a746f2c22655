//! Takes the death of a CI step's shell for a cancellation.
//!
//! GitHub's runner cancels a `run:` step by signalling its shell alone, and a shell passes no signal on.
//! Only a shell's parent can learn how it ended. But one that is waiting for this program does not end by
//! itself, unlike one that has started it in the background and gone on.

use std::time::Duration;
use std::{fs, thread};

use gpu_test_ci::Job;
use gpu_test_process::Signal;

use crate::host;

const SHELLS: [&str; 8] = ["ash", "bash", "busybox", "dash", "ksh", "pwsh", "sh", "zsh"];
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A shell that is between two commands may seem to be waiting, but not so many times in a row.
const LOOKS_TO_BE_SURE: u32 = 2;

/// In CI, sends this process SIGTERM if a shell of the job dies while it waits for it.
pub(super) fn watch() {
    let mut shells = if host::job().is_some() { shells_above() } else { Vec::new() };
    if shells.is_empty() {
        return;
    }
    // Without the thread, signals still cancel.
    let _ = thread::Builder::new().spawn(move || {
        while !shells.is_empty() {
            for (index, shell) in shells.iter_mut().enumerate() {
                match shell.look() {
                    Fate::Alive => {}
                    Fate::Killed => {
                        let _ = signal_hook::low_level::raise(Signal::TERMINATE.number());
                        return;
                    }
                    Fate::LeftUs => {
                        shells.truncate(index);
                        break;
                    }
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
    });
}

struct Shell {
    pid: u32,
    /// The shell's child that is this process, or has started it.
    child: u32,
    /// How many of the latest looks have found it waiting for `child`.
    seen_waiting: u32,
}

enum Fate {
    Alive,
    Killed,
    /// The shell, or a program that it ran, has ended and left us running on purpose. So the shells above
    /// it count no more either.
    LeftUs,
}

impl Shell {
    fn look(&mut self) -> Fate {
        // First, since the shell may die during this look.
        let is_waiting = self.is_waiting();
        // An orphan has a new parent at once, while a dead shell may linger and its id may be reused.
        match Status::of(self.child) {
            Some(child) if child.parent == self.pid => {
                self.seen_waiting =
                    if is_waiting { self.seen_waiting.saturating_add(1) } else { 0 };
                Fate::Alive
            }
            Some(_) if self.seen_waiting >= LOOKS_TO_BE_SURE => Fate::Killed,
            _ => Fate::LeftUs,
        }
    }

    /// Whether the shell is asleep, and has started nothing since `child` but the rest of its pipeline.
    fn is_waiting(&self) -> bool {
        let Self { pid, child, .. } = *self;
        // The list is in the order of birth.
        let Ok(children) = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")) else {
            return false;
        };
        let children = children.split_whitespace().filter_map(|id| id.parse().ok());
        let latest: Vec<u32> = children.skip_while(|&other| other != child).collect();
        latest.windows(2).all(|pair| is_piped(pair[0], pair[1]))
            && Status::of(pid).is_some_and(|shell| shell.is_asleep)
            // A shell may replace itself with its last command.
            && is_shell(pid)
    }
}

/// The job's shells that this process hangs below, from the nearest. The list ends where something was
/// detached on purpose, and leaves out the shell that started the CI host's own program.
fn shells_above() -> Vec<Shell> {
    let mut shells = Vec::new();
    let mut child = std::process::id();
    while let Some(below) = Status::of(child)
        && let Some(above) = Status::of(below.parent)
        && !is_detached(&below, &above)
        && is_in_job(above.pid)
    {
        if is_shell(above.pid) {
            shells.push(Shell { pid: above.pid, child, seen_waiting: 0 });
        }
        child = above.pid;
    }
    shells
}

fn is_shell(pid: u32) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // Set-up may have upgraded it.
    SHELLS.contains(&name.trim_end_matches(" (deleted)"))
}

fn is_detached(child: &Status, parent: &Status) -> bool {
    // `nohup` ignores the first, and a script's `&` the second.
    let ignores_more = [Signal::HANGUP, Signal::INTERRUPT]
        .iter()
        .any(|signal| (child.ignored & !parent.ignored) & (1 << (signal.number() - 1)) != 0);
    // A shell at a prompt is asleep too. Its jobs get the terminal's own signals.
    let input = open_file(parent.pid, 0);
    let is_at_terminal = input.starts_with("/dev/pts/") || input.starts_with("/dev/tty");
    ignores_more
        || child.session != parent.session
        || (is_at_terminal && child.group != parent.group)
}

/// Whether a process was started with a CI job's variables.
fn is_in_job(pid: u32) -> bool {
    let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let entries = String::from_utf8_lossy(&bytes);
    let variable = |name: &str| {
        let value = entries.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        value.map(String::from)
    };
    Job::detect(variable).map(|job| job.host).as_ref() == host::job().map(|job| &job.host)
}

fn is_piped(writer: u32, reader: u32) -> bool {
    let input = open_file(reader, 0);
    input.starts_with("pipe:") && [1, 2].iter().any(|&output| open_file(writer, output) == input)
}

/// What a process's descriptor leads to, such as `/dev/null` or `pipe:[7]`.
fn open_file(pid: u32, descriptor: u8) -> String {
    fs::read_link(format!("/proc/{pid}/fd/{descriptor}"))
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// A few lines of `/proc/PID/status`.
struct Status {
    pid: u32,
    parent: u32,
    /// Linux before 4.1 does not give these two.
    group: Option<String>,
    session: Option<String>,
    is_asleep: bool,
    /// A bit for each signal that is ignored.
    ignored: u64,
}

impl Status {
    fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        Some(Self {
            pid,
            parent: field("PPid:")?.parse().ok()?,
            group: field("NSpgid:").map(String::from),
            session: field("NSsid:").map(String::from),
            is_asleep: field("State:")?.starts_with('S'),
            ignored: u64::from_str_radix(field("SigIgn:")?, 16).ok()?,
        })
    }
}
