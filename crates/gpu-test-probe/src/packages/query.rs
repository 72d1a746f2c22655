//! Sends questions to the interpreter, and restarts it after a question that crashed or hung it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use gpu_test_process::{Exit, Output, Signal, Tree};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::timeout;

const SCRIPT: &str = include_str!("../../python/query_packages.py");
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_SHOWN_LINE_BYTES: usize = 1000;
const LAST_LINES: usize = 12;
/// How long a stuck process has to print its stack.
const GRACE: Duration = Duration::from_secs(1);

/// Why nothing could be checked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The interpreter could not be started.
    #[error("cannot start Python")]
    Io(#[from] io::Error),
    /// The interpreter exited or hung before it imported anything. Holds how, and what it printed.
    #[error("{0}")]
    Unusable(String),
}

/// Each question names a function of `query_packages.py`, with its arguments.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Question {
    MainVersions,
    Installed { root: String },
    Module { name: String, symbols: Vec<String>, loaded_by: Option<&'static str> },
    Version { name: String },
    Gpus,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    pub(super) absent: bool,
    pub(super) error: Option<String>,
    pub(super) file: Option<String>,
    pub(super) lacks: Vec<String>,
    pub(super) versions: HashMap<String, String>,
    pub(super) packages: BTreeMap<String, String>,
    pub(super) origins: BTreeMap<String, String>,
    pub(super) loose_code: String,
    pub(super) gpus: u32,
    pub(super) remark: Option<String>,
}

/// An answer, or else how the interpreter ended before it answered, and the last lines it printed.
pub(super) type Reply = Result<Answer, String>;

/// Returns a reply to each question. The first question must be one that cannot crash a working
/// interpreter.
pub(super) async fn ask(
    questions: &[Question],
    python: impl Fn() -> Command,
    limit: Duration,
) -> Result<Vec<Reply>, Error> {
    let folder = tempfile::Builder::new().prefix("gpu-test-check-").tempdir()?;
    let [script, input] =
        ["query_packages.py", "questions.json"].map(|name| folder.path().join(name));
    fs::write(&script, SCRIPT)?;

    let mut replies: Vec<Reply> = questions.iter().map(|_| Ok(Answer::default())).collect();
    loop {
        // Repeat the questions that were answered, since a later import may depend on theirs.
        let (open, fatal): (Vec<_>, Vec<_>) =
            (0..questions.len()).partition(|&index| replies[index].is_ok());
        let asked = serde_json::json!({
            "questions": open.iter().map(|&index| &questions[index]).collect::<Vec<_>>(),
            "fatal": fatal.iter().filter_map(|&index| questions[index].import()).collect::<Vec<_>>(),
        });
        fs::write(&input, asked.to_string())?;
        let mut command = python();
        command.arg(&script).arg(&input);

        let mut interpreter = Interpreter::start(command, folder.path()).await?;
        let mut last = 0;
        for &index in &open {
            replies[index] = interpreter.reply(limit).await;
            last = index;
            if replies[index].is_err() {
                break;
            }
        }
        interpreter.tree.end().await;
        if let Err(crash) = &replies[0] {
            return Err(Error::Unusable(crash.clone()));
        }
        if open.last() == Some(&last) {
            return Ok(replies);
        }
    }
}

impl Question {
    fn import(&self) -> Option<String> {
        match self {
            Self::Module { name, .. } | Self::Version { name } => Some(name.replace('-', "_")),
            Self::MainVersions | Self::Installed { .. } | Self::Gpus => None,
        }
    }
}

struct Interpreter {
    tree: Tree,
    output: BufReader<Output>,
    /// The script's folder. Its stack frames are left out of errors, since they mean nothing to
    /// users.
    folder: String,
    line: Vec<u8>,
    last_lines: VecDeque<String>,
}

impl Interpreter {
    async fn start(command: Command, folder: &Path) -> Result<Self, Error> {
        let (tree, output) = Tree::spawn(command).await?;
        let output = BufReader::new(output);
        let folder = folder.display().to_string();
        Ok(Self { tree, output, folder, line: Vec::new(), last_lines: VecDeque::new() })
    }

    async fn reply(&mut self, limit: Duration) -> Reply {
        self.last_lines.clear();
        let ending = match timeout(limit, self.read_reply()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(Exit::Signal(signal))) => format!("Python crashed with {signal}"),
            Ok(Err(exit)) => format!("Python ended with {exit}"),
            Err(_) => {
                self.tree.signal(Signal::TERMINATE);
                let _ = timeout(GRACE, self.read_reply()).await;
                format!("Python hung, with no answer after {limit:?}")
            }
        };
        Err(self.last_lines.iter().fold(ending, |text, line| text + "\n" + line))
    }

    async fn read_reply(&mut self) -> Result<Answer, Exit> {
        loop {
            let mut output = (&mut self.output).take(MAX_LINE_BYTES);
            tokio::select! {
                biased;
                Ok(1..) = output.read_until(b'\n', &mut self.line) => {}
                exit = self.tree.wait() => return Err(exit),
            }
            let line = std::mem::take(&mut self.line);
            match line.strip_prefix(b"\0").map(serde_json::from_slice) {
                Some(Ok(answer)) => return Ok(answer),
                _ => self.keep(String::from_utf8_lossy(&line).trim_end()),
            }
        }
    }

    fn keep(&mut self, line: &str) {
        let noise = [
            "<frozen importlib",
            "importlib/__init__.py",
            r"importlib\__init__.py",
            "Extension modules:",
            &self.folder,
        ];
        // Drop a long line instead of cutting it: a secret that was cut in two would not be masked.
        let is_noise = noise.iter().any(|text| line.contains(text));
        if line.is_empty() || line.len() > MAX_SHOWN_LINE_BYTES || is_noise {
            return;
        }
        self.last_lines.push_back(line.into());
        if self.last_lines.len() > LAST_LINES {
            self.last_lines.pop_front();
        }
    }
}
