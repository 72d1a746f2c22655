//! Puts questions to the interpreter, and starts it again after one that it did not survive.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use gpu_test_process::{Exit, Output, Signal, Tree};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::timeout;

use super::Error;

const WITNESS: &str = include_str!("../../python/query_packages.py");
const LONGEST_LINE: u64 = 1 << 20;
const LONGEST_SHOWN: usize = 1000;
const LAST_LINES: usize = 12;
/// How long a stuck process has to print its stack.
const GRACE: Duration = Duration::from_secs(1);

/// Each is a function of `query_packages.py`, with its arguments.
#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(super) enum Question {
    Glance,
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
    pub(super) gpus: u32,
    pub(super) remark: Option<String>,
}

/// How a process ended with a question open.
#[derive(Debug)]
pub(super) struct Death {
    ending: Ending,
    last_lines: VecDeque<String>,
}

#[derive(Debug)]
enum Ending {
    Exited(Exit),
    TimedOut(Duration),
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ending {
            Ending::Exited(Exit::Signal(signal)) => write!(f, "Python crashed with {signal}"),
            Ending::Exited(exit) => write!(f, "Python ended with {exit}"),
            Ending::TimedOut(limit) => write!(f, "Python hung, with no answer after {limit:?}"),
        }?;
        self.last_lines.iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}

pub(super) type Reply = Result<Answer, Death>;

/// Returns a reply to each question. The first must be one that any interpreter survives.
pub(super) async fn ask(
    questions: &[Question],
    python: impl Fn() -> Command,
    limit: Duration,
) -> Result<Vec<Reply>, Error> {
    let folder = tempfile::Builder::new().prefix("gpu-test-check-").tempdir()?;
    let [script, input] = ["query_packages.py", "questions.json"].map(|name| folder.path().join(name));
    fs::write(&script, WITNESS)?;

    let mut replies: Vec<Reply> = questions.iter().map(|_| Ok(Answer::default())).collect();
    loop {
        // Those that have their answers are asked again, since a later import may rely on them.
        let (open, fatal): (Vec<_>, Vec<_>) =
            (0..questions.len()).partition(|&index| replies[index].is_ok());
        let asked = serde_json::json!({
            "questions": open.iter().map(|&index| &questions[index]).collect::<Vec<_>>(),
            "fatal": fatal.iter().filter_map(|&index| questions[index].import()).collect::<Vec<_>>(),
        });
        fs::write(&input, asked.to_string())?;
        let mut command = python();
        command.arg(&script).arg(&input);

        let mut witness = Witness::start(command, folder.path()).await?;
        let mut last = 0;
        for &index in &open {
            (replies[index], last) = (witness.reply(limit).await, index);
            if replies[index].is_err() {
                break;
            }
        }
        witness.tree.end().await;
        if let Err(death) = &replies[0] {
            return Err(Error::Unusable(death.to_string()));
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
            Self::Glance | Self::Gpus => None,
        }
    }
}

struct Witness {
    tree: Tree,
    output: BufReader<Output>,
    /// Where the script is. Its frames tell the user nothing.
    folder: String,
    line: Vec<u8>,
    last_lines: VecDeque<String>,
}

impl Witness {
    async fn start(command: Command, folder: &Path) -> Result<Self, Error> {
        let (tree, output) = Tree::spawn(command).await?;
        let (output, folder) = (BufReader::new(output), folder.display().to_string());
        Ok(Self { tree, output, folder, line: Vec::new(), last_lines: VecDeque::new() })
    }

    async fn reply(&mut self, limit: Duration) -> Reply {
        self.last_lines.clear();
        let ending = match timeout(limit, self.listen()).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(exit)) => Ending::Exited(exit),
            Err(_) => {
                self.tree.signal(Signal::TERMINATE);
                let _ = timeout(GRACE, self.listen()).await;
                Ending::TimedOut(limit)
            }
        };
        Err(Death { ending, last_lines: std::mem::take(&mut self.last_lines) })
    }

    async fn listen(&mut self) -> Result<Answer, Exit> {
        loop {
            let mut output = (&mut self.output).take(LONGEST_LINE);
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
        // A long line is left out whole: a secret that was cut in two would not be masked.
        if line.is_empty() || line.len() > LONGEST_SHOWN || noise.iter().any(|it| line.contains(it))
        {
            return;
        }
        self.last_lines.push_back(line.into());
        if self.last_lines.len() > LAST_LINES {
            self.last_lines.pop_front();
        }
    }
}
