//! The lines that end a run.

use std::path::Path;

use gpu_test_report::{Results, elapsed, one_line};

use super::screen::Screen;
use super::wording::{
    BOLD, MAX_FAILURES_IN_FULL, MAX_ID_LENGTH, PLAIN, YELLOW, first_line_of_message, has_details,
    label, name_of, style_of,
};

const SLOWEST_SHOWN: usize = 5;

pub(super) fn print(screen: &Screen, results: &Results, reports: Option<&Path>) {
    let slowest = results.slowest(SLOWEST_SHOWN);
    if !slowest.is_empty() {
        screen.print(BOLD, "\nSlowest", "");
    }
    for (_, test) in slowest {
        let id = one_line(&test.id, MAX_ID_LENGTH);
        screen.print(PLAIN, "", &format!("  {:>6}  {id}", elapsed(test.duration)));
    }
    screen.print(PLAIN, "", "");
    print_failed_and_flaky(screen, results);

    if results.suites.len() > 1 {
        for suite in &results.suites {
            let reason = first_line(suite.reason.as_deref()).map(|line| format!(" ({line})"));
            let name = name_of(suite, results);
            let text = format!(" {name}: {}{}", suite.counts(), reason.unwrap_or_default());
            screen.print(
                style_of(suite.status),
                &format!("{:>9}", suite.status.to_string()),
                &text,
            );
        }
    }
    if let Some(folder) = reports {
        screen.print(PLAIN, "", &format!("Reports are in {}", folder.display()));
    }
    let reason = first_line(results.reason.as_deref());
    let reason = reason.map(|line| format!(" ({})", one_line(line, 200))).unwrap_or_default();
    let text = format!(": {} in {}{reason}", results.counts(), elapsed(results.duration));
    screen.print(style_of(results.status), &results.status.to_string().to_uppercase(), &text);
}

fn print_failed_and_flaky(screen: &Screen, results: &Results) {
    let tests: Vec<_> =
        results.tests().filter(|(_, test)| test.flaky || has_details(test)).collect();
    for (suite, test) in tests.iter().take(MAX_FAILURES_IN_FULL) {
        let (style, word) = label(test);
        let suite = match results.suites.len() {
            1 => String::new(),
            _ => format!(" [{}]", name_of(suite, results)),
        };
        let why = first_line_of_message(test.failure().unwrap_or(test));
        screen.print(style, &word, &format!("{suite} {}{why}", one_line(&test.id, MAX_ID_LENGTH)));
    }
    if tests.len() > MAX_FAILURES_IN_FULL {
        screen.print(PLAIN, "", &format!("and {} more", tests.len() - MAX_FAILURES_IN_FULL));
    }
    let remarks = results.tests().filter_map(|(_, test)| Some((&test.id, test.remark()?)));
    for (id, remark) in remarks.take(MAX_FAILURES_IN_FULL) {
        screen.print(YELLOW, "note:", &format!(" {} {remark}", one_line(id, MAX_ID_LENGTH)));
    }
}

fn first_line(text: Option<&str>) -> Option<&str> {
    text?.lines().next()
}
