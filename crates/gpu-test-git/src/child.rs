//! One git process, from its start to its end.

use std::fs::File;
use std::io::{self, Read};
use std::process::Command;
use std::time::{Duration, Instant};

use gpu_test_process::{Exit, Signal, Tree};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};

/// Git removes its lock files on SIGTERM, and cannot on SIGKILL.
const TIME_TO_UNLOCK: Duration = Duration::from_millis(500);

pub(crate) struct Finished {
    pub(crate) exit: Exit,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

/// Runs `command` to its end. `None` if it was ended for writing nothing during `silence`.
pub(crate) async fn run(
    mut command: Command,
    input: &[u8],
    silence: Duration,
) -> io::Result<Option<Finished>> {
    let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
    command.stdin(stdin.0).stdout(stdout.1).stderr(stderr.1);
    let mut running = Running { tree: Tree::start(command).await?, exited: false };
    let (mut stdout, mut stderr) = (Stream::new(stdout.0)?, Stream::new(stderr.0)?);
    let mut stdin = Sender::from_owned_fd(stdin.1.into())?;
    let mut feeding = std::pin::pin!(async move {
        // Git's exit status tells whether it minded not reading everything.
        let _ = stdin.write_all(input).await;
        drop(stdin);
        std::future::pending::<()>().await;
    });

    let exit = loop {
        tokio::select! {
            biased;
            () = &mut feeding => {}
            read = stdout.read(), if stdout.open => read?,
            read = stderr.read(), if stderr.open => read?,
            exit = running.tree.wait() => break exit,
            () = tokio::time::sleep(silence) => return Ok(None),
        }
    };
    running.exited = true;
    Ok(Some(Finished { exit, stdout: stdout.finish()?, stderr: stderr.finish()? }))
}

struct Running {
    tree: Tree,
    exited: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.exited {
            return;
        }
        let (processes, start) = (self.tree.processes(), Instant::now());
        for process in &processes {
            process.signal(Signal::TERMINATE);
        }
        while processes.iter().any(gpu_test_process::Process::is_running)
            && start.elapsed() < TIME_TO_UNLOCK
        {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Stream {
    pipe: Receiver,
    bytes: Vec<u8>,
    open: bool,
}

impl Stream {
    fn new(reader: io::PipeReader) -> io::Result<Self> {
        Ok(Self { pipe: Receiver::from_owned_fd(reader.into())?, bytes: Vec::new(), open: true })
    }

    async fn read(&mut self) -> io::Result<()> {
        self.bytes.reserve(64 * 1024);
        self.open = self.pipe.read_buf(&mut self.bytes).await? > 0;
        Ok(())
    }

    /// Does not wait for end of file: a daemon, such as an SSH master, may hold the pipe open.
    fn finish(mut self) -> io::Result<Vec<u8>> {
        match File::from(self.pipe.into_nonblocking_fd()?).read_to_end(&mut self.bytes) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error),
            _ => Ok(self.bytes),
        }
    }
}
