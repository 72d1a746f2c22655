//! The only code that prints. It masks secrets, removes control characters, and defuses whatever a
//! CI host would obey as a command.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use gpu_test_ci::github::{ANNOTATIONS_PER_LEVEL, Command};
use gpu_test_ci::{Secrets, defuse};
use gpu_test_report::printable;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::printer::Printer;
use crate::host;

/// Progress bars are not drawn while this many bytes wait for the terminal.
const MAX_BACKLOG_FOR_BARS: usize = 1 << 16;
/// About what one state of a progress bar takes.
const BAR_BYTES: usize = 512;

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
    /// Stdout, for another program. An error in writing it is kept.
    Data,
}

/// Who reads what is printed.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    /// A person at a terminal.
    Person,
    GitHub,
    OtherCi,
    /// A file or a pipe.
    Unknown,
}

impl Reader {
    fn detect() -> Self {
        let variable = |name| host::variable(name).unwrap_or_default();
        let is_true = |name| !matches!(variable(name).as_str(), "" | "0" | "false");
        if host::step().is_some() {
            Self::GitHub
        } else if is_true("CI") || is_true("TF_BUILD") {
            Self::OtherCi
        } else if io::stdout().is_terminal() && variable("TERM") != "dumb" {
            Self::Person
        } else {
            Self::Unknown
        }
    }
}

/// The level of an annotation. GitHub shows only so many of each.
#[derive(Clone, Copy)]
pub(super) enum Level {
    Error,
    Warning,
}

pub(super) struct Screen {
    pub(super) secrets: RefCell<Secrets>,
    reader: Reader,
    /// Whether stdout is kept for data, so that all else goes to stderr.
    stdout_is_data: bool,
    /// The progress bars of the suites that are running.
    bars: MultiProgress,
    step_title: RefCell<String>,
    in_group: Cell<bool>,
    /// How many annotations have been given, by [`Level`].
    annotations: [Cell<usize>; 2],
    /// The first error in writing data.
    pub(super) data_error: Arc<OnceLock<io::Error>>,
    pub(super) printer: Printer,
}

impl Screen {
    pub(super) fn new(stdout_is_data: bool) -> Self {
        let screen = Self {
            secrets: RefCell::default(),
            reader: Reader::detect(),
            stdout_is_data,
            bars: MultiProgress::with_draw_target(ProgressDrawTarget::stdout()),
            step_title: RefCell::default(),
            in_group: Cell::new(false),
            annotations: Default::default(),
            data_error: Arc::default(),
            printer: Printer::default(),
        };
        screen.add_secrets_in(std::env::vars_os());
        screen
    }

    pub(super) fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets.borrow().mask(text)
    }

    pub(super) fn add_secrets_in<T: AsRef<OsStr>>(&self, variables: impl Iterator<Item = (T, T)>) {
        let text = |word: T| word.as_ref().to_string_lossy().into_owned();
        let variables = variables.map(|(name, value)| (text(name), text(value)));
        self.secrets.borrow_mut().add_environment(variables);
    }

    /// Prints a line: `label` in `style`, and then `text` unstyled.
    pub(super) fn print(&self, style: Style, label: &str, text: &str) {
        if self.stdout_is_data {
            return self.eprint(style, label, text);
        }
        let line = self.compose(style, label, text, AutoStream::choice(&io::stdout()));
        self.write(Stream::Stdout, line);
    }

    /// As [`Self::print`], on stderr.
    pub(super) fn eprint(&self, style: Style, label: &str, text: &str) {
        let line = self.compose(style, label, text, AutoStream::choice(&io::stderr()));
        self.write(Stream::Stderr, line);
    }

    /// Gives GitHub a workflow command, and does nothing elsewhere. The command goes on the same
    /// stream as the lines around it, since GitHub reads the two streams in no fixed order.
    pub(super) fn command(&self, command: &Command) {
        match (self.is_github(), self.stdout_is_data) {
            (true, true) => self.write(Stream::Stderr, command.to_string()),
            (true, false) => self.write(Stream::Stdout, command.to_string()),
            (false, _) => {}
        }
    }

    /// Gives GitHub an annotation, unless it has had as many of that level as it shows.
    pub(super) fn annotate(&self, level: Level, annotation: &Command) {
        let count = &self.annotations[level as usize];
        if count.replace(count.get() + 1) < ANNOTATIONS_PER_LEVEL {
            self.command(annotation);
        }
    }

    /// Prints data for another program, which has been masked. The text is changed only in CI, and
    /// only where the host would obey it as a command.
    pub(super) fn data(&self, text: &str) {
        let in_ci = matches!(self.reader, Reader::GitHub | Reader::OtherCi);
        self.write(Stream::Data, if in_ci { defuse(text) } else { text.into() });
    }

    /// Ends any open group of GitHub's log, and opens the group of a new step.
    pub(super) fn begin_group(&self, step_title: &str) {
        self.step_title.replace(step_title.into());
        self.end_group();
        self.resume_group();
    }

    /// Opens the current step's group again, if a warning or a notice has ended it.
    pub(super) fn resume_group(&self) {
        self.open_group(&self.step_title.borrow());
    }

    /// Opens a group, unless one is open: GitHub's groups do not nest.
    pub(super) fn open_group(&self, title: &str) {
        if !self.in_group.replace(true) {
            self.command(&Command::group(&self.mask(title)));
        }
    }

    pub(super) fn end_group(&self) {
        if self.in_group.take() {
            self.command(&Command::end_group());
        }
    }

    pub(super) fn is_github(&self) -> bool {
        self.reader == Reader::GitHub
    }

    /// Adds a progress bar below the output. Returns `None` unless a person is watching.
    pub(super) fn add_bar(&self) -> Option<ProgressBar> {
        const TEMPLATE: &str = "{spinner} {elapsed:>3} [{bar:24}] {prefix}\n  {wide_msg}";
        if self.reader != Reader::Person {
            return None;
        }
        let style = ProgressStyle::with_template(TEMPLATE).ok()?.progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(Some(1), ProgressDrawTarget::hidden());
        let (bars, shown) = (self.bars.clone(), bar.clone());
        self.printer.submit(0, move || {
            let shown = bars.add(shown.with_style(style)).with_message("collecting");
            shown.enable_steady_tick(Duration::from_millis(100));
        });
        Some(bar)
    }

    /// Any change to a bar may draw it, and so is left to the printer.
    pub(super) fn update_bar(
        &self,
        bar: &ProgressBar,
        update: impl FnOnce(&ProgressBar) + Send + 'static,
    ) {
        if self.printer.backlog() < MAX_BACKLOG_FOR_BARS {
            let bar = bar.clone();
            self.printer.submit(BAR_BYTES, move || update(&bar));
        }
    }

    pub(super) fn remove_bar(&self, bar: ProgressBar) {
        let bars = self.bars.clone();
        self.printer.submit(0, move || {
            bar.finish_and_clear();
            bars.remove(&bar);
        });
    }

    /// Errors are ignored but for data: a closed pipe must not keep the reports from being written.
    fn write(&self, stream: Stream, mut line: String) {
        line.push('\n');
        let bars = Some(&self.bars).filter(|_| self.reader == Reader::Person).cloned();
        let data_error = Arc::clone(&self.data_error);
        self.printer.submit(line.len(), move || {
            let write = || match stream {
                Stream::Stdout => drop(io::stdout().write_all(line.as_bytes())),
                Stream::Stderr => drop(io::stderr().write_all(line.as_bytes())),
                Stream::Data => {
                    note_data_written(io::stdout().write_all(line.as_bytes()), &data_error);
                }
            };
            bars.map_or_else(write, |bars| bars.suspend(write));
        });
    }

    fn compose(&self, style: Style, label: &str, text: &str, colour: ColorChoice) -> String {
        let line = defuse(&printable(&self.mask(&format!("{label}{text}"))));
        match line.trim_end().strip_prefix(label) {
            Some(rest) if colour != ColorChoice::Never => format!("{style}{label}{style:#}{rest}"),
            _ => line.trim_end().to_owned(),
        }
    }
}

/// A reader that closes its pipe, as `head` does, has had all that it wants. That is no error.
pub(super) fn note_data_written(outcome: io::Result<()>, first_error: &OnceLock<io::Error>) {
    if let Err(error) = outcome.and_then(|()| io::stdout().flush())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        first_error.get_or_init(|| error);
    }
}
