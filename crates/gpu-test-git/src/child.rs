//! Runs one git process and collects its output.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use gpu_test_process::{Exit, Output, Process, Signal, Tree};
use tokio::io::AsyncReadExt;

/// How long git gets between SIGTERM, on which it removes its lock files, and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_millis(500);

pub(crate) struct Finished {
    pub(crate) exit: Exit,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

/// Runs `command` until it exits. If it writes nothing for `stall_limit`, kills it and returns a
/// `TimedOut` error.
pub(crate) async fn run(
    mut command: Command,
    input: &[u8],
    stall_limit: Duration,
) -> io::Result<Finished> {
    let (mut from_stdout, to_stdout) = Output::pipe()?;
    let (mut from_stderr, to_stderr) = Output::pipe()?;
    command.stdin(stdin_with(input.to_vec())?).stdout(to_stdout).stderr(to_stderr);
    let mut running = Running { tree: Tree::start(command).await?, exited: false };
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let exit = loop {
        tokio::select! {
            biased;
            read = read_more(&mut from_stdout, &mut stdout) => read?,
            read = read_more(&mut from_stderr, &mut stderr) => read?,
            exit = running.tree.wait() => break exit,
            () = tokio::time::sleep(stall_limit) => return Err(io::ErrorKind::TimedOut.into()),
        }
    };
    running.exited = true;
    // Do not wait for end of file, since a daemon such as an SSH master may hold the pipes open.
    from_stdout.read_now(&mut stdout);
    from_stderr.read_now(&mut stderr);
    Ok(Finished { exit, stdout, stderr })
}

/// Makes a stdin that yields `input`. A thread writes it, since it may not fit in the pipe.
fn stdin_with(input: Vec<u8>) -> io::Result<Stdio> {
    let (reader, mut writer) = io::pipe()?;
    if !input.is_empty() {
        // Git may exit without reading everything. Its exit status says whether that is an error.
        thread::Builder::new().spawn(move || writer.write_all(&input))?;
    }
    Ok(reader.into())
}

/// Appends what git writes next to `bytes`. Never returns after end of file.
async fn read_more(pipe: &mut Output, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.reserve(64 * 1024);
    if pipe.read_buf(bytes).await? == 0 {
        std::future::pending::<()>().await;
    }
    Ok(())
}

/// A git process. If this is dropped before git exits, git is asked to stop before it is killed.
struct Running {
    tree: Tree,
    exited: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.exited {
            return;
        }
        let processes = self.tree.processes();
        let start = Instant::now();
        for process in &processes {
            process.signal(Signal::TERMINATE);
        }
        while processes.iter().any(Process::is_running) && start.elapsed() < GRACE_PERIOD {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
