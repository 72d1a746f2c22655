//! What people see: a live display on a terminal, plain lines elsewhere, annotations on GitHub.
//!
//! All text passes through here on its way out, so this is also where secrets are masked.

mod causes;
mod masking;
mod printer;
mod progress;
mod screen;
mod suite;
mod summary;
mod wording;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Instant;

use gpu_test_ci::github::Command;
use gpu_test_process::Excerpt;
use gpu_test_report::{Lap, Results, Stopwatch, one_line, printable};
use indexmap::IndexSet;
use serde::Serialize;

use self::causes::Causes;
pub(crate) use self::masking::MaskedIds;
use self::screen::{Level, Screen};
pub(crate) use self::suite::SuiteDisplay;
pub(crate) use self::wording::log_entry;
use self::wording::{BOLD, MAX_ANNOTATION_BYTES, MAX_ID_LENGTH, PLAIN, RED, YELLOW};
use crate::base::error::{Failure, Fault, Result};
use crate::base::words;

/// A step's lines are left out while this many bytes wait for the reader. Nothing else can print so much.
const MAX_BACKLOG: usize = 64 << 20;

/// Every method takes `&self`, so that stages and suites which run at once can share one console.
/// What belongs to one suite is kept in its [`SuiteDisplay`].
pub(crate) struct Console {
    screen: Screen,
    verbose: bool,
    /// The secrets that GitHub has been told to mask.
    passed_on: RefCell<HashSet<String>>,
    is_leaving_lines_out: Cell<bool>,
    /// The causes of the failures so far, over all suites.
    causes: RefCell<Causes>,
    /// Every warning so far.
    warnings: RefCell<IndexSet<String>>,
    start: Instant,
    stopwatch: Stopwatch,
}

impl Console {
    /// A console for `run` and `merge`, whose progress goes to stdout.
    pub(crate) fn new(verbose: bool) -> Self {
        Self::on(Screen::new(false), verbose)
    }

    /// A console for a command whose stdout is data for another program. All else goes to stderr.
    pub(crate) fn for_data() -> Self {
        Self::on(Screen::new(true), false)
    }

    fn on(screen: Screen, verbose: bool) -> Self {
        let start = Instant::now();
        Self {
            screen,
            verbose,
            passed_on: RefCell::default(),
            is_leaving_lines_out: Cell::new(false),
            causes: RefCell::default(),
            warnings: RefCell::default(),
            start,
            stopwatch: Stopwatch::new(start),
        }
    }

    pub(crate) fn is_verbose(&self) -> bool {
        self.verbose
    }

    /// Replaces each known secret in `text`. The console masks all that it prints by itself; this
    /// is for text that goes to a file, or that is about to be quoted or cut.
    pub(crate) fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.screen.mask(text)
    }

    /// Masks `secret` from now on.
    pub(crate) fn add_secret(&self, secret: &str) {
        self.screen.secrets.borrow_mut().add(secret);
    }

    /// As [`Self::add_secret`], and has GitHub mask it for the rest of the job.
    pub(crate) fn add_secret_for_job(&self, secret: &str) {
        self.add_secret(secret);
        if self.passed_on.borrow_mut().insert(secret.into()) {
            self.screen.command(&Command::add_mask(secret));
        }
    }

    /// From now on printing never blocks, and the command must end with [`Self::flush`].
    pub(crate) fn print_in_background(&self) {
        self.screen.printer.start();
    }

    /// Waits until all that was printed has been written.
    pub(crate) async fn flush(&self) {
        self.screen.printer.flush().await;
    }

    /// Masks from now on the values of those variables whose names mark them as secret.
    pub(crate) fn add_secrets_in<T: AsRef<OsStr>>(&self, variables: impl Iterator<Item = (T, T)>) {
        self.screen.add_secrets_in(variables);
    }

    /// When the command began, which is where the report's timeline starts.
    pub(crate) fn start(&self) -> Instant {
        self.start
    }

    pub(crate) fn stopwatch(&self) -> &Stopwatch {
        &self.stopwatch
    }

    /// Begins a step of the report's timeline, which lasts until the result is dropped. It prints
    /// nothing.
    pub(crate) fn time(&self, name: &str) -> Lap {
        self.stopwatch.time(one_line(&self.mask(name), MAX_ID_LENGTH))
    }

    /// Starts a titled part of the log, which GitHub shows as a collapsed group.
    pub(crate) fn begin_step(&self, title: &str) {
        let title = one_line(&self.mask(title), MAX_ID_LENGTH);
        self.screen.begin_group(&title);
        if !self.screen.is_github() {
            self.screen.print(BOLD, &title, "");
        }
    }

    pub(crate) fn end_step(&self) {
        self.screen.end_group();
    }

    /// Prints one or more lines inside the current step's group.
    pub(crate) fn line(&self, text: &str) {
        self.screen.resume_group();
        let is_behind = self.screen.printer.backlog() > MAX_BACKLOG;
        match (is_behind, self.is_leaving_lines_out.replace(is_behind)) {
            (false, _) => self.screen.print(PLAIN, "", text),
            (true, false) => {
                self.screen.print(PLAIN, "", "[... not read in time, and left out ...]");
            }
            (true, true) => {}
        }
    }

    /// Prints a line outside any group, so that it is seen without a click.
    pub(crate) fn notice(&self, text: &str) {
        self.screen.end_group();
        self.screen.print(PLAIN, "", text);
    }

    /// Prints lines on stdout, for another program to read.
    pub(crate) fn data(&self, text: &str) {
        self.screen.data(&self.mask(text));
    }

    /// As [`Self::data`], for the project's own names and paths. They are of no use once masked, as
    /// `postgres/` would be for the password `postgres`.
    pub(crate) fn names(&self, text: &str) {
        self.screen.data(text);
    }

    /// Prints JSON as [`Self::names`] does, so any other text in it must be masked already. `#` is
    /// escaped, so that no CI host takes `##[…]` for a command.
    pub(crate) fn json(&self, value: &impl Serialize) {
        let json = serde_json::to_value(value).expect("our own types have string keys");
        self.names(&json.to_string().replace('#', r"\u0023"));
    }

    /// Prints the help or the version, which clap hands over as an error.
    pub(crate) fn help(&self, help: &clap::Error) {
        screen::note_data_written(help.print(), &self.screen.data_error);
    }

    /// Fails if data could not be written, so that no script takes a part of it for the whole. Call
    /// [`Self::flush`] first.
    pub(crate) fn check_data_written(&self) -> Result<()> {
        let Some(error) = self.screen.data_error.get() else { return Ok(()) };
        Err(Failure::new(Fault::Infrastructure, format!("cannot write to stdout: {error}")))
    }

    pub(crate) fn warning(&self, text: &str) {
        let text = &self.mask(text);
        self.screen.end_group();
        self.warnings.borrow_mut().insert(text.to_string());
        self.screen.eprint(YELLOW, "warning:", &format!(" {text}"));
        self.screen.annotate(Level::Warning, &Command::warning(&printable(text)));
    }

    /// Gives the reports each warning that they do not have in some other place.
    pub(crate) fn add_warnings_to(&self, results: &mut Results) {
        let of_suites = results.suites.iter().flat_map(|suite| &suite.warnings);
        let known = of_suites.chain(&results.coverage_notes.warnings).chain(&results.warnings);
        let known: HashSet<_> = known.map(|text| self.mask(text).into_owned()).collect();
        let warnings = self.warnings.borrow();
        results
            .warnings
            .extend(warnings.iter().filter(|it| !known.contains(&*self.mask(it))).cloned());
    }

    pub(crate) fn error(&self, failure: &Failure) {
        let text = &self.mask(&failure.reason);
        self.screen.end_group();
        self.screen.eprint(RED, "error:", &format!(" {}", text.replace('\n', "\n  ")));
        if let Some(character) = words::invisible_character(text) {
            let note = format!(" this has a character that cannot be seen: {character}");
            self.screen.eprint(BOLD, "note:", &note);
        }
        if let Some(hint) = &failure.hint {
            self.screen.eprint(BOLD, "hint:", &format!(" {hint}"));
        }
        let annotation = Command::error(&Excerpt::of(&printable(text), MAX_ANNOTATION_BYTES));
        self.screen.annotate(Level::Error, &annotation);
    }

    /// Prints the end of a run: the slowest tests, what went wrong, and the verdict. `reports` is
    /// the folder with the reports, if they were written.
    pub(crate) fn summary(&self, results: &Results, reports: Option<&Path>) {
        summary::print(&self.screen, results, reports);
    }
}
