//! What the console shows of one suite while it runs.

use anstyle::Style;
use gpu_test_process::Excerpt;
use gpu_test_report::{Test, one_line};
use gpu_test_runner::Event;
use indicatif::ProgressBar;

use super::Console;
use super::causes::Showing;
use super::progress::Progress;
use super::screen::Screen;
use super::wording::{
    BOLD, DIM, MAX_DETAIL_BYTES, MAX_ID_LENGTH, PLAIN, YELLOW, first_line_of_message, has_details,
    heading, indented, label, slow_notice,
};

const MAX_SUSPECTS: usize = 10;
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
            (Some(_), Event::Slow { .. }) => {
                let notice = slow_notice(event).unwrap_or_default();
                self.console.notice(&format!("{}: SLOW{notice}", self.title));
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
            Event::Retrying(test) => self.failure(YELLOW, "RETRY", test, false),
            Event::Finished(test) => self.finished(test),
            Event::Slow { .. } => {
                self.print_in_group(YELLOW, "SLOW", &slow_notice(event).unwrap_or_default());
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
            self.failure(style, &word, test, true);
        } else if test.flaky {
            self.screen.end_group();
            self.screen.print(style, &word, &heading(test));
            self.suspects(test);
        } else if self.console.verbose {
            self.print_in_group(style, &word, &(heading(test) + &first_line_of_message(test)));
        }
    }

    /// Prints a failure as it happens, outside any group. `is_final` says that no retry follows.
    fn failure(&self, style: Style, word: &str, test: &Test, is_final: bool) {
        let showing = if test.outcome.is_failure() {
            self.console.causes.borrow_mut().note(&self.title, test, is_final)
        } else {
            Showing::InFull
        };
        let line = |rest: &str| {
            self.screen.end_group();
            self.screen.print(style, word, &(heading(test) + rest));
        };
        let like = |first: &str| format!(": as {}", one_line(first, MAX_ID_LENGTH));
        match showing {
            Showing::InFull => {
                self.screen.end_group();
                self.screen.print(PLAIN, "", "");
                line("");
                let details = Excerpt::of(&test.details(), MAX_DETAIL_BYTES);
                self.screen.print(PLAIN, "", &indented(&details));
            }
            Showing::AsBefore => line(": as before"),
            Showing::Not if !self.console.verbose => return,
            Showing::Briefly | Showing::Not => return line(&first_line_of_message(test)),
            Showing::As(first) => return line(&like(&first)),
            Showing::LastAs(first) => return line(&(like(&first) + "; any more are only counted")),
        }
        if is_final {
            self.suspects(test);
        }
        if let Some(rerun) = &test.rerun {
            self.screen.print(BOLD, "    rerun:", &format!(" {rerun}"));
        }
    }

    fn suspects(&self, test: &Test) {
        for suspicion in test.suspicions().iter().take(MAX_SUSPECTS) {
            self.screen.print(YELLOW, "    suspect:", &format!(" {}", one_line(suspicion, 600)));
        }
    }

    fn print_in_group(&self, style: Style, label: &str, text: &str) {
        self.screen.open_group(&self.title);
        self.screen.print(style, label, text);
    }
}
