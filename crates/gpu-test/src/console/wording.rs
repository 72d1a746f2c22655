//! How results are put into words, for the console and the log alike.

use anstyle::{AnsiColor, Style};
use gpu_test_process::Excerpt;
use gpu_test_report::{Attempt, Cause, Outcome, Results, Status, Suite, Test, elapsed, one_line};
use gpu_test_runner::Event;

use crate::base::words::suite_title;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const GREEN: Style = AnsiColor::Green.on_default().bold();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default().bold();

pub(super) const MAX_ID_LENGTH: usize = 300;
pub(super) const MAX_DETAIL_BYTES: usize = 24_000;
/// Later causes of failure get one line each. The reports have them all in full.
pub(super) const MAX_FAILURES_IN_FULL: usize = 50;
/// GitHub cuts an annotation at 4096 characters.
pub(super) const MAX_ANNOTATION_BYTES: usize = 3_000;

pub(super) fn label(test: &Test) -> (Style, String) {
    let (style, word) = match (test.outcome, test.cause) {
        _ if test.flaky => (YELLOW, "flaky".into()),
        (outcome, _) if outcome.is_failure() && test.quarantined => (YELLOW, "quarantined".into()),
        (outcome, Some(cause @ (Cause::Crash | Cause::Timeout | Cause::Device)))
            if outcome.is_failure() =>
        {
            (RED, cause.to_string())
        }
        (outcome, _) if outcome.is_failure() => (RED, outcome.to_string()),
        (Outcome::Passed, _) => (GREEN, "passed".into()),
        (outcome, _) => (YELLOW, outcome.to_string()),
    };
    (style, word.to_uppercase())
}

/// The suite's name and variant. Its other labels differ between suites only in merged results.
pub(super) fn name_of(suite: &Suite, results: &Results) -> String {
    if !results.parts.is_empty() {
        return suite.title();
    }
    suite_title(&suite.name, suite.variant.as_deref())
}

pub(super) fn style_of(status: Status) -> Style {
    match status {
        Status::Passed => GREEN,
        Status::Failed | Status::Error => RED,
        _ => YELLOW,
    }
}

/// What follows the label: the id and the time.
pub(super) fn heading(test: &Test) -> String {
    let attempts =
        if test.attempts > 1 { format!(", attempt {}", test.attempts) } else { String::new() };
    let time = if test.duration > 0.0 {
        format!(" ({}{attempts})", elapsed(test.duration))
    } else {
        attempts
    };
    format!(" {}{time}", one_line(&test.id, MAX_ID_LENGTH))
}

/// The first line of the message, after a colon.
pub(super) fn first_line_of_message(attempt: &Attempt) -> String {
    let line = attempt.message.as_deref().and_then(|message| message.lines().next());
    line.map(|line| format!(": {}", one_line(line, 200))).unwrap_or_default()
}

/// Whether there is more to say about this attempt than one line.
pub(super) fn has_details(test: &Test) -> bool {
    test.outcome.is_failure() || test.was_cut_off()
}

pub(super) fn indented(text: &str) -> String {
    let indent = |line: &str| if line.is_empty() { String::new() } else { format!("    {line}") };
    text.lines().map(indent).collect::<Vec<_>>().join("\n")
}

/// What follows `SLOW` for an [`Event::Slow`].
pub(super) fn slow_notice(event: &Event) -> Option<String> {
    let Event::Slow { what, elapsed: time, usual, stacks, .. } = event else { return None };
    let usual =
        usual.map(|it| format!(", usually {}", elapsed(it.as_secs_f64()))).unwrap_or_default();
    let (what, time) = (one_line(what, MAX_ID_LENGTH), elapsed(time.as_secs_f64()));
    let stacks =
        stacks.iter().map(|text| format!("\n{}", indented(&Excerpt::of(text, MAX_DETAIL_BYTES))));
    Some(format!(" {what} ({time} so far{usual}){}", stacks.collect::<String>()))
}

/// The text that the suite's log gets for an event. Unlike the console's, it is never shortened.
pub(crate) fn log_entry(event: &Event) -> Option<String> {
    let suspects = |test: &Test| {
        test.suspicions().iter().flat_map(|text| ["\n    suspect: ", text]).collect::<String>()
    };
    Some(match event {
        Event::Retrying(test) => format!("RETRY{}\n{}", heading(test), indented(&test.details())),
        Event::Finished(test) if has_details(test) => {
            format!(
                "{}{}\n{}{}",
                label(test).1,
                heading(test),
                indented(&test.details()),
                suspects(test)
            )
        }
        Event::Finished(test) => {
            format!(
                "{}{}{}{}",
                label(test).1,
                heading(test),
                first_line_of_message(test),
                suspects(test)
            )
        }
        Event::Slow { .. } => format!("SLOW{}", slow_notice(event)?),
        Event::Output(text) | Event::Header(text) | Event::Footer(text) => text.clone(),
        Event::Divided { share, .. } => share.clone(),
        Event::Warning(text) => format!("warning: {text}"),
        Event::Note(text) => format!("note: {text}"),
        _ => return None,
    })
}
