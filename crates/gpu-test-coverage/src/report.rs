//! Has coverage.py write its reports, in one process.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_test_process::{Excerpt, Tree};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use crate::{Error, Settings};

const SCRIPT: &str = include_str!("../python/gpu_test_coverage.py");
const LONGEST_OUTPUT: usize = 4000;

/// A report that is written to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// coverage.py's own JSON.
    Json,
    /// Cobertura XML.
    Xml,
    /// LCOV, which needs coverage.py 6.3.
    Lcov,
    /// A folder of pages.
    Html,
}

impl Format {
    /// The file or folder that it is written to.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Json => "coverage.json",
            Self::Xml => "coverage.xml",
            Self::Lcov => "coverage.lcov",
            Self::Html => "htmlcov",
        }
    }
}

/// What to report. Relative paths start at the folder that the settings were read in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Their data file is the one to report on. Fragments beside it are not touched.
    pub settings: Settings,
    /// The reports to write.
    pub formats: Vec<Format>,
    /// The folder to write them into.
    pub out: PathBuf,
    /// Patterns that take the place of the project's `[report] include`, if there are any.
    pub include: Vec<String>,
    /// The same for `omit`.
    pub omit: Vec<String>,
    /// A percentage that takes the place of the project's `fail_under`.
    pub fail_under: Option<f64>,
    /// Whether to leave out, with a warning, source files that are missing or cannot be parsed.
    pub ignore_errors: bool,
    /// The numbers of the lines that a change touched, by file.
    pub changed: BTreeMap<PathBuf, Vec<u32>>,
}

/// What coverage.py found.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The percentage that is covered.
    pub total: f64,
    /// The total as coverage.py prints it, to the project's `precision` and without a `%`.
    pub display: String,
    /// The least that the total has to be, if anything.
    pub fail_under: Option<f64>,
    /// Whether it is less, by coverage.py's rules of rounding.
    pub too_low: bool,
    /// What `coverage report` prints.
    pub table: String,
    /// For each file of [`Report::changed`] that the reports include.
    pub changed: BTreeMap<PathBuf, Touched>,
    /// coverage.py's.
    pub warnings: Vec<String>,
}

/// The statements of one file that a change touched, on any of their lines.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Touched {
    /// How many there are.
    pub statements: usize,
    /// The first lines of those that never ran, in order.
    pub missed: Vec<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Summary(Summary),
    NotInstalled(()),
    NoSource(String),
    Refused(String),
}

impl Report {
    /// A report that writes no file.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            formats: Vec::new(),
            out: PathBuf::new(),
            include: Vec::new(),
            omit: Vec::new(),
            fail_under: None,
            ignore_errors: false,
            changed: BTreeMap::new(),
        }
    }

    /// Runs coverage.py in the interpreter that `python` starts. That should be the one that
    /// measured, since what counts as a statement varies with the version of Python.
    ///
    /// There is no deadline. Dropping the future ends the process.
    pub async fn run(&self, mut python: Command) -> Result<Summary, Error> {
        let scratch = tempfile::tempdir().map_err(Error::io("write in", &std::env::temp_dir()))?;
        // As a file, since `-c` would let the project's own modules shadow those it imports.
        let [script, request, answer] =
            ["gpu_test_coverage.py", "request", "answer"].map(|name| scratch.path().join(name));
        fs::write(&script, SCRIPT).map_err(Error::io("write", &script))?;
        fs::write(&request, self.request()).map_err(Error::io("write", &request))?;
        python.args([&script, &request, &answer]).current_dir(&self.settings.directory);
        // Either would have this process measured too, and leave a fragment.
        python.env_remove("COVERAGE_PROCESS_START").env_remove("COVERAGE_PROCESS_CONFIG");

        let program = PathBuf::from(python.get_program());
        let ending = run_to_end(python).await.map_err(Error::io("run", &program))?;
        match fs::read(&answer).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(Answer::Summary(summary)) => Ok(summary),
            Some(Answer::NotInstalled(())) => Err(Error::NotInstalled(program)),
            Some(Answer::NoSource(message)) => Err(Error::NoSource(message)),
            Some(Answer::Refused(message)) => Err(Error::Report(message)),
            None => Err(Error::Report(format!("{} {ending}", program.display()))),
        }
    }

    fn request(&self) -> String {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let target = |format: &Format| (*format, text(&self.out.join(format.file_name())));
        let changed = self.changed.iter().map(|(path, lines)| (text(path), lines));
        let request = serde_json::json!({
            "data_file": text(&self.settings.data_file),
            "rcfile": self.settings.named.as_deref().map(text),
            "reports": self.formats.iter().map(target).collect::<Vec<_>>(),
            "include": self.include,
            "omit": self.omit,
            "fail_under": self.fail_under,
            "ignore_errors": self.ignore_errors,
            "changed": changed.collect::<BTreeMap<_, _>>(),
        });
        request.to_string()
    }
}

/// Returns how it ended, and what it printed.
async fn run_to_end(command: Command) -> std::io::Result<String> {
    let (mut tree, mut output) = Tree::spawn(command).await?;
    let ending = async {
        let exit = tree.wait().await;
        // Whatever a plugin started may still hold the pipe.
        tree.end().await;
        exit
    };
    let reading = async {
        let (mut excerpt, mut buffer) = (Excerpt::new(LONGEST_OUTPUT), vec![0; 8192]);
        while let Ok(count @ 1..) = output.read(&mut buffer).await {
            excerpt.push(&buffer[..count]);
        }
        excerpt.text()
    };
    let (exit, printed) = tokio::join!(ending, reading);
    Ok(format!("ended with {exit}\n{printed}").trim_end().into())
}
