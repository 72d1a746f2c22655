//! Runs coverage.py once to write all the requested reports.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_test_process::{Excerpt, Tree};
use serde::{Deserialize, Serialize};

use crate::{Error, Settings};

const SCRIPT: &str = include_str!("../python/gpu_test_coverage.py");
const MAX_OUTPUT_BYTES: usize = 4000;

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
    /// The name of the file or folder that this format is written to.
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
    /// The settings whose data file is reported on. Fragments beside that file are not touched.
    pub settings: Settings,
    /// The reports to write.
    pub formats: Vec<Format>,
    /// The folder to write them into.
    pub out: PathBuf,
    /// If not empty, these patterns replace the project's `[report] include`.
    pub include: Vec<String>,
    /// If not empty, these patterns replace the project's `[report] omit`.
    pub omit: Vec<String>,
    /// A percentage that takes the place of the project's `fail_under`.
    pub fail_under: Option<f64>,
    /// Decimal places that take the place of the project's `precision`.
    pub precision: Option<u8>,
    /// Whether to leave out, with a warning, source files that are missing or cannot be parsed.
    pub ignore_errors: bool,
    /// If set, exactly these source files may be missing, whether or not errors are ignored.
    pub may_be_absent: Option<Vec<PathBuf>>,
    /// The versions of the Pythons that ran the code. If the reporting one is older than any of them, no
    /// file is left out because it cannot be parsed.
    pub measured_by: Vec<String>,
    /// The numbers of the lines that a change touched, by file.
    pub changed: BTreeMap<PathBuf, Vec<u32>>,
}

/// The figures that coverage.py computed.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The percentage that is covered.
    pub total: f64,
    /// The total as coverage.py prints it, to the project's `precision` and without a `%`.
    pub display: String,
    /// The minimum required percentage, if one is set.
    pub fail_under: Option<f64>,
    /// Whether the total is below `fail_under`, by coverage.py's rules of rounding.
    pub too_low: bool,
    /// What `coverage report` prints.
    pub table: String,
    /// The coverage of the changed lines, for each file of [`Report::changed`] that is reported on.
    pub changed: BTreeMap<PathBuf, Touched>,
    /// The files of [`Report::changed`] that have changed statements, but were never measured.
    /// Files that an `omit` pattern matches are not listed.
    pub unmeasured: Vec<PathBuf>,
    /// The warnings that coverage.py gave.
    pub warnings: Vec<String>,
}

/// The statements of one file that a change touched, on any of their lines.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Touched {
    /// The number of changed statements.
    pub statements: usize,
    /// The first line of each changed statement that never ran, in order.
    pub missed: Vec<u32>,
}

/// What the Python script writes to its answer file.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Summary(Summary),
    NotInstalled(()),
    NoSource(String),
    /// A path, and what went wrong with it.
    IoError(PathBuf, String),
    Refused(String),
}

impl Report {
    /// Creates a report that only computes the [`Summary`], and writes no file.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            formats: Vec::new(),
            out: PathBuf::new(),
            include: Vec::new(),
            omit: Vec::new(),
            fail_under: None,
            precision: None,
            ignore_errors: false,
            may_be_absent: None,
            measured_by: Vec::new(),
            changed: BTreeMap::new(),
        }
    }

    /// Runs coverage.py with `python`. Use the interpreter that measured, since what counts as a
    /// statement varies with the version of Python.
    ///
    /// This sets no deadline. Dropping the future kills the process.
    pub async fn run(&self, mut python: Command) -> Result<Summary, Error> {
        let scratch = tempfile::tempdir().map_err(Error::io("write in", &std::env::temp_dir()))?;
        // Run the script from a file: with `-c`, the project's modules could shadow its imports.
        let [script, request, answer] =
            ["gpu_test_coverage.py", "request", "answer"].map(|name| scratch.path().join(name));
        fs::write(&script, SCRIPT).map_err(Error::io("write", &script))?;
        fs::write(&request, self.request(scratch.path())).map_err(Error::io("write", &request))?;
        python.args([&script, &request, &answer]).current_dir(&self.settings.directory);
        // With either variable set, this process would be measured too, and leave a fragment.
        python.env_remove("COVERAGE_PROCESS_START").env_remove("COVERAGE_PROCESS_CONFIG");

        let program = PathBuf::from(python.get_program());
        let mut output = Excerpt::new(MAX_OUTPUT_BYTES);
        let exit = Tree::run(python, |bytes| output.push(bytes)).await;
        let exit = exit.map_err(Error::io("run", &program))?;
        let ending = format!("{} ended with {exit}\n{}", program.display(), output.text());
        match fs::read(&answer).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(Answer::Summary(summary)) => self.copy_files(scratch.path()).map(|()| summary),
            Some(Answer::NotInstalled(())) => Err(Error::NotInstalled(program)),
            Some(Answer::NoSource(message)) => Err(Error::NoSource(message)),
            Some(Answer::IoError(path, message)) => {
                Err(Error::io("write", &path)(io::Error::other(message)))
            }
            Some(Answer::Refused(message)) => Err(Error::Report(message)),
            None => Err(Error::Report(ending.trim_end().into())),
        }
    }

    /// Puts in place the reports that are one file each, which the script has written to `scratch`.
    fn copy_files(&self, scratch: &Path) -> Result<(), Error> {
        for format in self.formats.iter().filter(|&&format| format != Format::Html) {
            let target = self.settings.directory.join(&self.out).join(format.file_name());
            let copy = |file: &mut dyn Write| {
                io::copy(&mut File::open(scratch.join(format.file_name()))?, file).map(drop)
            };
            gpu_test_files::write(&target, copy).map_err(Error::io("write", &target))?;
        }
        Ok(())
    }

    fn request(&self, scratch: &Path) -> String {
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let target = |&format: &Format| {
            let folder = if format == Format::Html { &self.out } else { scratch };
            (format, text(&folder.join(format.file_name())))
        };
        let changed = self.changed.iter().map(|(path, lines)| (text(path), lines));
        let texts = |paths: &[PathBuf]| paths.iter().map(|path| text(path)).collect::<Vec<_>>();
        let request = serde_json::json!({
            "data_file": text(&self.settings.data_file),
            "rcfile": self.settings.named.as_deref().map(text),
            "reports": self.formats.iter().map(target).collect::<Vec<_>>(),
            "include": self.include,
            "omit": self.omit,
            "fail_under": self.fail_under,
            "precision": self.precision,
            "ignore_errors": self.ignore_errors,
            "may_be_absent": self.may_be_absent.as_deref().map(texts),
            "measured_by": self.measured_by,
            "changed": changed.collect::<BTreeMap<_, _>>(),
        });
        request.to_string()
    }
}
