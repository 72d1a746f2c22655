//! A set-up step: a script that may export variables to later steps.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_test_process::stopping::stop_before_callers;
use gpu_test_process::{Exit, Output, Process, Signal, Tree};
use tokio::io::{AsyncReadExt, sink};
use tokio::time::timeout;

use crate::lines::Lines;
use crate::{Environment, Error, Exports, shell};

/// The largest `$GITHUB_ENV` or `$GITHUB_PATH`.
const MAX_EXPORT_BYTES: u64 = 1 << 20;
/// How long a step has to clean up once it is asked to stop.
const GRACE: Duration = Duration::from_millis(1500);
/// The same, for what a step left running.
const BACKGROUND_GRACE: Duration = Duration::from_millis(500);
/// How long a step's last output may take to arrive.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// After the shell has exited, reading stops once there has been no output for this long.
const QUIET_PERIOD: Duration = Duration::from_millis(50);

/// A script, and how to run it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// The commands.
    pub script: String,
    /// The program that runs them, with its arguments. `{0}` stands for the script's file, which
    /// otherwise comes last. If empty, it is `bash`, or else `sh`; on Windows, Git's `bash`.
    ///
    /// In `bash`, `zsh` and `sh`, the first command that fails ends the script. `pwsh`,
    /// `powershell` and `cmd` need no arguments, and end as they do in a GitHub workflow.
    pub shell: Vec<String>,
    /// The folder to run in.
    pub directory: PathBuf,
    /// The step's time limit.
    pub deadline: Option<Duration>,
}

/// The processes that a step left running, such as a server. Dropping this kills them.
#[derive(Debug)]
#[must_use]
pub struct Background(Tree);

impl Background {
    /// Sends the processes SIGTERM, kills them after half a second, and waits until they are gone.
    pub async fn end(mut self) {
        self.0.working_processes().iter().for_each(|process| process.signal(Signal::TERMINATE));
        self.0.settle_working(BACKGROUND_GRACE).await;
        self.0.end().await;
    }
}

impl Step {
    /// A step for the default shell, with no deadline.
    pub fn new(script: impl Into<String>, directory: impl Into<PathBuf>) -> Self {
        Self {
            script: script.into(),
            shell: Vec::new(),
            directory: directory.into(),
            deadline: None,
        }
    }

    /// Runs the step, giving each line of its stdout and stderr to `on_line`.
    ///
    /// If it fails, or if the future is dropped, everything that it started is ended.
    pub async fn run(
        &self,
        environment: &Environment,
        on_line: impl FnMut(&str),
    ) -> Result<(Exports, Background), Error> {
        self.run_until(std::future::pending(), environment, on_line).await
    }

    /// As [`Self::run`]. If `stop` ends first, so does the step, as it would at its deadline.
    #[doc(hidden)]
    pub async fn run_until(
        &self,
        stop: impl Future<Output = ()>,
        environment: &Environment,
        mut on_line: impl FnMut(&str),
    ) -> Result<(Exports, Background), Error> {
        let folder = tempfile::Builder::new().prefix("gpu-test-step-").tempdir();
        let folder = folder.map_err(Error::io("create a temporary folder"))?;
        let [variables, paths] = ["env", "path"].map(|name| folder.path().join(name));
        let mut command = shell::command(&self.shell, &self.script, folder.path(), environment)?;
        command.current_dir(&self.directory).env("PWD", &self.directory);
        for (name, file) in [("GITHUB_ENV", &variables), ("GITHUB_PATH", &paths)] {
            File::create(file).map_err(Error::io(format!("create ${name}")))?;
            command.env(name, file);
        }

        let program = format!("start {}", command.get_program().display());
        let (mut tree, mut output) = Tree::spawn(command).await.map_err(Error::io(program))?;
        let mut lines = Lines::default();
        let mut show = |bytes: &[u8]| lines.push(bytes, &mut on_line);
        let limit = self.deadline.unwrap_or(Duration::MAX);
        let exit = tokio::select! {
            biased;
            () = stop => None,
            exit = timeout(limit, tree.wait_and_read(&mut output, &mut show)) => exit.ok(),
        };
        if exit.is_none() {
            tokio::select! {
                () = ask_to_stop(&mut tree) => {}
                () = keep_reading(&mut output, &mut show) => {}
            }
            tree.kill_working().await;
        }
        let _ = timeout(DRAIN_LIMIT, read_until_quiet(&mut output, &mut show)).await;
        lines.finish(&mut on_line);

        let exports = match exit {
            Some(Exit::Code(0)) => read_exports(&variables, &paths),
            Some(exit) => Err(Error::Failed(exit)),
            None => Err(Error::TimedOut(limit)),
        };
        match exports {
            Ok(exports) => {
                // Keep reading, since a server that logs to a full or closed pipe would stop.
                let discard = async move { tokio::io::copy(&mut output, &mut sink()).await };
                tokio::spawn(discard);
                Ok((exports, Background(tree)))
            }
            Err(error) => {
                Background(tree).end().await;
                Err(error)
            }
        }
    }
}

async fn ask_to_stop(tree: &mut Tree) {
    let deadline = tokio::time::Instant::now() + GRACE;
    let (callers, others): (Vec<_>, Vec<_>) =
        tree.working_processes().into_iter().partition(Process::is_around_python);
    let signal = || others.iter().for_each(Process::ask_to_stop);
    stop_before_callers(signal, &others, &callers, deadline).await;
    tree.settle_working(deadline.duration_since(tokio::time::Instant::now())).await;
}

/// Never ends.
async fn keep_reading(output: &mut Output, show: &mut impl FnMut(&[u8])) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = output.read(&mut buffer).await {
        show(&buffer[..length]);
    }
    std::future::pending::<()>().await;
}

async fn read_until_quiet(output: &mut Output, show: &mut impl FnMut(&[u8])) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(Ok(length @ 1..)) = timeout(QUIET_PERIOD, output.read(&mut buffer)).await {
        show(&buffer[..length]);
    }
}

fn read_exports(variables: &Path, paths: &Path) -> Result<Exports, Error> {
    let read = |name: &str, path: &Path| {
        let mut bytes = Vec::new();
        let limited = File::open(path).map(|file| file.take(MAX_EXPORT_BYTES + 1));
        match limited.and_then(|mut file| file.read_to_end(&mut bytes)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(Error::io(format!("read ${name}"))(error))
            }
            Ok(length) if length as u64 > MAX_EXPORT_BYTES => {
                Err(Error::Syntax(format!("${name} is larger than the limit of 1 MiB")))
            }
            _ => decode(&bytes).ok_or_else(|| Error::Syntax(format!("${name} is not UTF-8 text"))),
        }
    };
    Exports::parse(&read("GITHUB_ENV", variables)?, &read("GITHUB_PATH", paths)?)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, as Windows PowerShell's `>>` writes it. The
/// mark is removed.
fn decode(bytes: &[u8]) -> Option<String> {
    let (text, _, is_invalid) = encoding_rs::UTF_8.decode(bytes);
    if is_invalid { None } else { Some(text.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exports_may_be_utf_16() {
        let wide = "\u{feff}A=é".encode_utf16().flat_map(u16::to_le_bytes);
        assert_eq!(decode(&wide.collect::<Vec<_>>()).unwrap(), "A=é");
        assert_eq!(decode("\u{feff}A=é".as_bytes()).unwrap(), "A=é");
        assert_eq!(decode(b"A=\xe9"), None);
        assert_eq!(decode(b"\xff\xfeA\0="), None);
    }

    #[cfg(windows)]
    #[tokio::test]
    async fn a_step_in_cmd_exports_values_without_its_line_ends() {
        let mut step = Step::new("echo one\necho A=b c>>\"%GITHUB_ENV%\"", ".");
        step.shell = vec!["cmd".into()];
        let environment = Environment::inherited();
        let mut lines = Vec::new();
        let ran = step.run(&environment, |line| lines.push(line.to_owned())).await;
        assert_eq!(ran.unwrap().0.variables, [("A".into(), "b c".into())]);
        assert_eq!(lines, ["one"]);

        step.script = "exit /b 3".into();
        // Wine's `call` turns every failure into 1.
        let failed = step.run(&environment, |_| {}).await;
        assert!(matches!(failed, Err(Error::Failed(Exit::Code(1 | 3)))));
    }
}
