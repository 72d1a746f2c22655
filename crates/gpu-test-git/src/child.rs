//! Runs one git process and collects its output.

use std::io::{self, PipeWriter, Write};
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

/// Runs `command` until it exits. Returns `None` if it was killed for writing nothing for
/// `stall_limit`.
pub(crate) async fn run(
    mut command: Command,
    input: &[u8],
    stall_limit: Duration,
) -> io::Result<Option<Finished>> {
    let (mut stdout, to_stdout) = Stream::new()?;
    let (mut stderr, to_stderr) = Stream::new()?;
    command.stdin(stdin_with(input.to_vec())?).stdout(to_stdout).stderr(to_stderr);
    let mut running = Running { tree: Tree::start(command).await?, exited: false };
    let exit = loop {
        tokio::select! {
            biased;
            read = stdout.read() => read?,
            read = stderr.read() => read?,
            exit = running.tree.wait() => break exit,
            () = tokio::time::sleep(stall_limit) => return Ok(None),
        }
    };
    running.exited = true;
    Ok(Some(Finished { exit, stdout: stdout.finish(), stderr: stderr.finish() }))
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

/// Git's stdout or stderr, and what has been read from it so far.
struct Stream {
    pipe: Output,
    bytes: Vec<u8>,
}

impl Stream {
    fn new() -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = Output::pipe()?;
        Ok((Self { pipe, bytes: Vec::new() }, writer))
    }

    /// Returns when git has written more. Never returns after end of file.
    async fn read(&mut self) -> io::Result<()> {
        self.bytes.reserve(64 * 1024);
        if self.pipe.read_buf(&mut self.bytes).await? == 0 {
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    /// Returns all the output, once git has exited. Does not wait for end of file, since a daemon
    /// such as an SSH master may hold the pipe open.
    fn finish(mut self) -> Vec<u8> {
        self.pipe.read_now(&mut self.bytes);
        self.bytes
    }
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
