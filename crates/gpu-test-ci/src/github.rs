//! GitHub Actions: workflow commands, and the files that a step reports through.

use std::fmt::{self, Write as _};
use std::fs::{self, OpenOptions};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

/// GitHub keeps this many annotations of each level from one step.
pub const ANNOTATIONS_PER_LEVEL: usize = 10;
/// GitHub drops a step's whole summary if it is larger than this.
const SUMMARY_LIMIT: usize = 1 << 20;

/// The step of a GitHub Actions job that this program runs in.
#[derive(Clone, Debug)]
pub struct Step {
    workspace: Option<PathBuf>,
    outputs: Option<PathBuf>,
    state: Option<PathBuf>,
    summary: Option<PathBuf>,
    variables: Option<PathBuf>,
    paths: Option<PathBuf>,
}

impl Step {
    /// Detects the step from environment variables, which `variable` looks up. Returns `None`
    /// outside GitHub Actions.
    pub fn detect(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if variable("GITHUB_ACTIONS")? != "true" {
            return None;
        }
        Some(Self {
            workspace: path("GITHUB_WORKSPACE"),
            outputs: path("GITHUB_OUTPUT"),
            state: path("GITHUB_STATE"),
            summary: path("GITHUB_STEP_SUMMARY"),
            variables: path("GITHUB_ENV"),
            paths: path("GITHUB_PATH"),
        })
    }

    /// The workspace folder, to which the file names in annotations are relative.
    pub fn workspace(&self) -> Option<&Path> {
        self.workspace.as_deref()
    }

    /// Sets an output of the step.
    pub fn set_output(&self, name: &str, value: &str) -> io::Result<()> {
        append(self.outputs.as_deref(), &assignment(name, value))
    }

    /// Sets a variable for the job's later steps.
    pub fn set_variable(&self, name: &str, value: &str) -> io::Result<()> {
        append(self.variables.as_deref(), &assignment(name, value))
    }

    /// Puts a folder first on the `PATH` of the job's later steps.
    pub fn add_path(&self, folder: &str) -> io::Result<()> {
        if folder.contains('\n') {
            return Err(io::Error::other("a folder on PATH cannot have a line break in its name"));
        }
        append(self.paths.as_deref(), &format!("{folder}\n"))
    }

    /// Leaves a value for the action's `post` step, which finds it in `STATE_<name>`.
    pub fn save_state(&self, name: &str, value: &str) -> io::Result<()> {
        append(self.state.as_deref(), &assignment(name, value))
    }

    /// Appends to the step summary. `render` is given the number of bytes that still fit.
    pub fn add_summary(&self, render: impl FnOnce(usize) -> String) -> io::Result<()> {
        let written = self.summary.as_ref().and_then(|path| fs::metadata(path).ok());
        let used = written.map_or(0, |file| usize::try_from(file.len()).unwrap_or(usize::MAX));
        let room = SUMMARY_LIMIT.saturating_sub(used);
        let markdown = render(room);
        if markdown.len() > room {
            return Err(io::Error::other("the step summary is full"));
        }
        append(self.summary.as_deref(), &markdown)
    }
}

fn append(path: Option<&Path>, text: &str) -> io::Result<()> {
    let Some(path) = path else { return Ok(()) };
    OpenOptions::new().create(true).append(true).open(path)?.write_all(text.as_bytes())
}

fn assignment(name: &str, value: &str) -> String {
    if !value.contains(['\r', '\n']) {
        return format!("{name}={value}\n");
    }
    let end = format!("END_{:032x}", fastrand::u128(..));
    format!("{name}<<{end}\n{value}\n{end}\n")
}

/// A workflow command. It displays as the single line to print, with its text escaped.
#[derive(Clone, Debug)]
pub struct Command {
    name: &'static str,
    properties: Vec<(&'static str, String)>,
    data: String,
}

impl Command {
    fn new(name: &'static str, data: &str) -> Self {
        Self { name, properties: Vec::new(), data: data.into() }
    }

    /// Opens a folded part of the log. Groups do not nest.
    pub fn group(title: &str) -> Self {
        Self::new("group", title)
    }

    /// Closes the open group.
    pub fn end_group() -> Self {
        Self::new("endgroup", "")
    }

    /// Masks a value in the rest of the job's log.
    pub fn add_mask(secret: &str) -> Self {
        Self::new("add-mask", secret)
    }

    /// An error annotation.
    pub fn error(message: &str) -> Self {
        Self::new("error", message)
    }

    /// A warning annotation.
    pub fn warning(message: &str) -> Self {
        Self::new("warning", message)
    }

    /// Gives an annotation a title.
    #[must_use]
    pub fn titled(mut self, title: &str) -> Self {
        self.properties.push(("title", title.into()));
        self
    }

    /// Attaches an annotation to a file, relative to the repository's root, and optionally to a
    /// line.
    #[must_use]
    pub fn at(mut self, file: &str, line: Option<u32>) -> Self {
        self.properties.push(("file", file.into()));
        self.properties.extend(line.map(|line| ("line", line.to_string())));
        self
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape =
            |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
        write!(f, "::{}", self.name)?;
        for (index, (key, value)) in self.properties.iter().enumerate() {
            f.write_char(if index == 0 { ' ' } else { ',' })?;
            write!(f, "{key}={}", escape(value).replace(':', "%3A").replace(',', "%2C"))?;
        }
        write!(f, "::{}", escape(&self.data))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step_writing_to(file: &Path) -> Step {
        let variable = |name: &str| match name {
            "GITHUB_ACTIONS" => Some("true".into()),
            _ => Some(file.display().to_string()),
        };
        Step::detect(variable).unwrap()
    }

    #[test]
    fn text_cannot_leave_its_place_in_a_command() {
        let command = Command::error("50%\r\n::x").titled("a::b[1,2]\n").at("t.py", Some(3));
        assert_eq!(
            command.to_string(),
            "::error title=a%3A%3Ab[1%2C2]%0A,file=t.py,line=3::50%25%0D%0A::x"
        );
    }

    #[test]
    fn a_value_of_several_lines_cannot_set_another_output() {
        let file = tempfile::NamedTempFile::new().unwrap();
        step_writing_to(file.path()).set_output("dir", "a\nEOF\nstatus=passed").unwrap();
        let text = fs::read_to_string(file.path()).unwrap();
        let (end, rest) = text.strip_prefix("dir<<").unwrap().split_once('\n').unwrap();
        assert_eq!(rest, format!("a\nEOF\nstatus=passed\n{end}\n"));
    }

    #[test]
    fn the_summary_leaves_room_for_what_others_wrote() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(file.path(), "x".repeat(1000)).unwrap();
        let step = step_writing_to(file.path());
        step.add_summary(|room| "y".repeat(room)).unwrap();
        assert!(step.add_summary(|_| "z".into()).is_err());
        assert_eq!(fs::metadata(file.path()).unwrap().len(), 1_048_576);
    }
}
