//! Reads Python stacks from outside. That works even for a process that holds the GIL and blocks
//! every signal, as one stuck in a CUDA call may.

#[cfg_attr(not(target_os = "linux"), path = "no_spy.rs")]
mod spy;

use std::fmt::Write;
use std::time::Duration;

use gpu_test_process::Process;
use gpu_test_report::one_line;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::os::processes::is_python_stub;

/// A data loader can have hundreds of workers, all alike.
const MOST_PROCESSES: usize = 32;
/// The process runs on while it is read, so a reading can be torn.
const TRIES: usize = 3;
/// A process that waits in one of these files is ours, and only starts or watches others.
const HELPER_FILES: [&str; 2] =
    ["/gpu_test/_snapshot/keeper.py\"", "/gpu_test/_distributed/server.py\""];

pub(super) struct Stacks {
    /// In the form that Python's `faulthandler` uses.
    pub(super) text: String,
    /// Python processes that could not be read.
    pub(super) unread: Vec<Process>,
}

/// Reads the stacks of `processes`, the first of which is the worker, for at most `limit`.
pub(super) async fn read(processes: &[Process], limit: Duration) -> Stacks {
    let deadline = Instant::now() + limit;
    let chosen = processes.iter().take(MOST_PROCESSES).filter(|process| !is_python_stub(process));
    let readings: Vec<_> = chosen.map(|&process| (process, start(process))).collect();
    let mut stacks = Stacks { text: String::new(), unread: Vec::new() };
    for (index, (process, reading)) in readings.into_iter().enumerate() {
        let reading = timeout_at(deadline, reading).await.ok().and_then(Result::ok);
        let reading = reading.unwrap_or_else(|| Reading::unreadable("it does not answer"));
        if index != 0 && reading.is_helper() {
            continue;
        }
        let name = if index == 0 { "the worker" } else { &one_line(&reading.command, 300) };
        let rank = reading.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        let _ = writeln!(stacks.text, "Process {}{rank}: {name}", process.id());
        match reading.threads {
            Ok(threads) => stacks.text.push_str(&threads),
            Err(why) => {
                let _ = writeln!(stacks.text, "  Its stack cannot be read from outside: {why}");
                stacks.unread.push(process);
            }
        }
    }
    if processes.len() > MOST_PROCESSES {
        let _ = writeln!(stacks.text, "And {} more processes", processes.len() - MOST_PROCESSES);
    }
    stacks
}

struct Reading {
    command: String,
    /// Known if a launcher has started the process.
    rank: Option<u32>,
    threads: Result<String, String>,
}

impl Reading {
    fn unreadable(why: &str) -> Self {
        Self { command: String::new(), rank: None, threads: Err(why.into()) }
    }

    fn is_helper(&self) -> bool {
        let innermost = self.threads.as_ref().ok().and_then(|text| text.lines().nth(1));
        innermost.is_some_and(|frame| HELPER_FILES.iter().any(|file| frame.contains(file)))
    }
}

/// Reads on a thread that nobody joins: a process stuck in the kernel can block its reader.
fn start(process: Process) -> oneshot::Receiver<Reading> {
    let (sender, receiver) = oneshot::channel();
    let _ = std::thread::Builder::new().spawn(move || {
        let mut threads = Ok(String::new());
        let command = process.command_line_without_values();
        if process.is_python() {
            for _ in 0..TRIES {
                threads = spy::threads_of(process);
                if threads.is_ok() {
                    break;
                }
            }
        }
        let rank = process.variable("RANK").and_then(|rank| rank.parse().ok());
        let _ = sender.send(Reading { command, rank, threads });
    });
    receiver
}
