//! What the console shows of one suite while it runs.

use anstyle::Style;
use gpu_test_ci::github::Command;
use gpu_test_process::Excerpt;
use gpu_test_report::{Test, elapsed, one_line, printable};
use gpu_test_runner::Event;
use indicatif::ProgressBar;

use super::Console;
use super::progress::Progress;
use super::screen::{Level, Screen};
use super::wording::{
    BOLD, DIM, MAX_ANNOTATION_BYTES, MAX_FAILURES_IN_FULL, MAX_ID_LENGTH, PLAIN, YELLOW,
    first_line_of_message, has_details, heading, indented, label,
};

const MAX_DETAIL_BYTES: usize = 24_000;
/// Each worker's pytest prints a summary of its own, and they are much alike. The log has them all.
const MAX_FOOTERS: usize = 3;

pub(crate) struct SuiteDisplay<'a> {
    console: &'a Console,
    screen: &'a Screen,
    title: String,
    progress: Progress,
    /// Only a terminal has a progress bar.
    bar: Option<ProgressBar>,
    /// pytest's summaries, which are held back until the suite ends.
    footers: Vec<String>,
    /// While other suites run too, all that this one has to show but its progress.
    held: Option<Vec<Event>>,
    /// Whether a debugger has the terminal, so that progress must not be drawn over its prompt.
    is_debugged: bool,
}

impl<'a> SuiteDisplay<'a> {
    /// A suite that `overlaps` with others is shown in one piece, once it has ended.
    pub(crate) fn begin(console: &'a Console, suite: &str, overlaps: bool) -> Self {
        let title = one_line(&console.mask(&format!("Suite {suite}")), MAX_ID_LENGTH);
        if overlaps {
            console.notice(&format!("{title} has started"));
        } else {
            console.begin_step(&title);
        }
        let screen = &console.screen;
        let bar = screen.add_bar();
        let progress = Progress::new(if overlaps { format!("{title}: ") } else { String::new() });
        let held = overlaps.then(Vec::new);
        Self {
            console,
            screen,
            title,
            progress,
            bar,
            footers: Vec::new(),
            held,
            is_debugged: false,
        }
    }

    pub(crate) fn end(mut self) {
        if let Some(bar) = self.bar.take() {
            self.screen.remove_bar(bar);
        }
        if let Some(events) = self.held.take() {
            self.console.begin_step(&self.title);
            for event in &events {
                self.print(event);
            }
        }
        self.screen.end_group();
        for footer in &self.footers {
            self.screen.open_group("pytest's summary");
            self.screen.print(PLAIN, "", footer);
        }
        self.screen.end_group();
    }

    pub(crate) fn show(&mut self, event: &Event) {
        self.progress.update(event);
        if matches!(event, Event::Debugging) {
            self.is_debugged = true;
            self.bar.take().into_iter().for_each(|bar| self.screen.remove_bar(bar));
        }
        match (&mut self.held, event) {
            (None, _) => self.print(event),
            // A test that hangs has to be named while it does.
            (Some(_), Event::Slow { what, elapsed: time, .. }) => {
                let (what, time) = (one_line(what, MAX_ID_LENGTH), elapsed(time.as_secs_f64()));
                self.console.notice(&format!("{}: SLOW {what} ({time} so far)", self.title));
            }
            (Some(_), Event::Started(_) | Event::Collected(_) | Event::RankOutput { .. }) => {}
            (Some(_), Event::Finished(test))
                if !self.console.verbose && !has_details(test) && !test.flaky => {}
            (Some(held), _) => held.push(event.clone()),
        }
        if let Some(bar) = &self.bar {
            if let Some(draw) = self.progress.drawing() {
                self.screen.update_bar(bar, draw);
            }
        } else if let Some(line) = self.progress.line_if_due().filter(|_| !self.is_debugged) {
            if self.held.is_some() {
                self.console.notice(&line);
            } else {
                self.print_in_group(PLAIN, "", &line);
            }
        }
    }

    fn print(&mut self, event: &Event) {
        let verbose = self.console.verbose;
        match event {
            Event::Retrying(test) => self.failure(YELLOW, "RETRY", test),
            Event::Finished(test) => self.finished(test),
            Event::Slow { what, elapsed: time, .. } => {
                let time = elapsed(time.as_secs_f64());
                let text = format!(" {} ({time} so far)", one_line(what, MAX_ID_LENGTH));
                self.print_in_group(YELLOW, "SLOW", &text);
            }
            Event::Divided { share, .. } => {
                self.console.notice(&format!("{}: {share}", self.title));
            }
            Event::Output(text) => self.print_in_group(PLAIN, "", text),
            Event::Header(text) if verbose || self.screen.is_github() => {
                self.print_in_group(PLAIN, "", text);
            }
            Event::Footer(text) => {
                // The last one is always kept, since it has pytest-cov's report.
                self.footers.truncate(MAX_FOOTERS - 1);
                self.footers.push(text.clone());
            }
            Event::Warning(text) => self.console.warning(text),
            Event::Note(text) if verbose => self.print_in_group(DIM, "note:", &format!(" {text}")),
            _ => {}
        }
    }

    fn finished(&self, test: &Test) {
        if test.reused.is_some() && !self.console.verbose {
            return;
        }
        let (style, word) = label(test);
        if has_details(test) {
            self.failure(style, &word, test);
        } else if test.flaky {
            self.screen.end_group();
            self.screen.print(style, &word, &heading(test));
        } else if self.console.verbose {
            self.print_in_group(style, &word, &(heading(test) + &first_line_of_message(test)));
        }

        let Some(failure) = test.failure().filter(|_| self.screen.is_github()) else { return };
        let message = failure.message.as_deref().unwrap_or_default();
        let text = Excerpt::of(&printable(message), MAX_ANNOTATION_BYTES);
        let (level, command) = if test.fails() {
            (Level::Error, Command::error(&text))
        } else {
            (Level::Warning, Command::warning(&text))
        };
        let mut command = command.titled(&format!("{word} {}", one_line(&test.id, 200)));
        if let Some(file) = &failure.file {
            command = command.at(&self.console.mask(&file.to_string_lossy()), failure.line);
        }
        self.screen.annotate(level, &command);
    }

    /// Prints a failure as it happens, outside any group.
    fn failure(&self, style: Style, word: &str, test: &Test) {
        self.screen.end_group();
        self.console.failures_shown.update(|count| count + 1);
        if self.console.failures_shown.get() > MAX_FAILURES_IN_FULL {
            self.screen.print(style, word, &(heading(test) + &first_line_of_message(test)));
            return;
        }
        self.screen.print(PLAIN, "", "");
        self.screen.print(style, word, &heading(test));
        self.screen.print(PLAIN, "", &indented(&Excerpt::of(&test.details(), MAX_DETAIL_BYTES)));
        if let Some(rerun) = &test.rerun {
            self.screen.print(BOLD, "    rerun:", &format!(" {rerun}"));
        }
    }

    fn print_in_group(&self, style: Style, label: &str, text: &str) {
        self.screen.open_group(&self.title);
        self.screen.print(style, label, text);
    }
}
