//! The text of Python stacks, as `faulthandler` prints it and as the runner reads it from outside.

use std::path::{Path, PathBuf};

use crate::os::files;

/// Frames in these files are the same in every stack, so they are left out.
const FRAMEWORK_FILES: [&str; 8] = [
    "/_pytest/",
    "/pluggy/",
    "/unittest/",
    "/pytest/__main__.py",
    "/gpu_test/_",
    "/runpy.py",
    "<frozen runpy>",
    "<frozen importlib.",
];

/// One line of a stack, as Python's `faulthandler` prints it.
pub(super) struct Frame<'a> {
    pub(super) file: PathBuf,
    pub(super) line: u32,
    pub(super) function: &'a str,
}

impl<'a> Frame<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (file, rest) = line.strip_prefix("  File \"")?.rsplit_once("\", line ")?;
        let (line, function) = rest.split_once(" in ").filter(|(line, _)| !line.ends_with(','))?;
        Some(Self { file: file.into(), line: line.parse().ok()?, function })
    }

    pub(super) fn is_in_project(&self, root: &Path) -> bool {
        // Before Python 3.9, a script's own file is named as it was on the command line.
        let is_script = self.file.is_relative() && self.file.extension() == Some("py".as_ref());
        // A conda environment in the project has Python's own library too.
        let is_installed = self.file_contains("-packages/") || self.file_contains("/lib/python3.");
        (is_script || self.file.starts_with(root)) && !is_installed
    }

    pub(super) fn file_contains(&self, part: &str) -> bool {
        files::with_slashes(&self.file).to_string_lossy().contains(part)
    }
}

pub(crate) fn without_framework(text: &str) -> Option<String> {
    let is_framework = |frame: Frame| FRAMEWORK_FILES.iter().any(|part| frame.file_contains(part));
    let lines = text.lines().filter(|line| {
        !line.starts_with("Extension modules: ") && !Frame::parse(line).is_some_and(is_framework)
    });
    Some(lines.collect::<Vec<_>>().join("\n").trim_end().to_owned()).filter(|text| !text.is_empty())
}
