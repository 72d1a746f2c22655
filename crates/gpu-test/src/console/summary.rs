//! The lines that end a run.

use std::collections::HashSet;
use std::path::Path;

use gpu_test_ci::github::Command;
use gpu_test_process::Excerpt;
use gpu_test_report::{Group, Results, Suite, Test, elapsed, groups, one_line, printable};

use super::screen::{Level, Screen};
use super::wording::{
    BOLD, MAX_ANNOTATION_BYTES, MAX_FAILURES_IN_FULL, MAX_ID_LENGTH, PLAIN, YELLOW,
    first_line_of_message, label, name_of, style_of,
};
use crate::base::words::{count, some_of};

const SLOWEST_SHOWN: usize = 5;
const MAX_NAMED: usize = 10;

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

/// What differs from the base, other than failures.
fn print_comparison(screen: &Screen, results: &Results) {
    let skipped: Vec<_> = results.tests().filter(|(_, test)| test.newly_skipped).collect();
    if !skipped.is_empty() {
        let line = |&(suite, test): &(&Suite, &Test)| {
            let (id, why) = (one_line(&test.id, MAX_ID_LENGTH), first_line_of_message(test));
            format!("{id}{}{why}", suites_of(&[(suite, test)], results))
        };
        let lines: Vec<_> = skipped.iter().map(line).collect();
        let (tests, list) = (count(skipped.len(), "test"), some_of(&lines, MAX_NAMED, "\n  "));
        let text = format!("passed on the base, and now skipped ({tests}):\n  {list}");
        screen.print(YELLOW, "warning:", &format!(" {text}"));
        screen
            .annotate(Level::Warning, &Command::warning(&Excerpt::of(&text, MAX_ANNOTATION_BYTES)));
    }
    for suite in results.suites.iter().filter(|suite| !suite.changed_packages.is_empty()) {
        let (name, list) =
            (name_of(suite, results), some_of(&suite.changed_packages, MAX_NAMED, ", "));
        screen.print(
            YELLOW,
            "note:",
            &format!(" packages that differ from the last green run of {name}: {list}"),
        );
    }
    if let Some(base) = &results.base {
        screen.print(PLAIN, "", &format!("The base is {base:.10}"));
    }
}

/// `named` has the sets of suspects that have been printed, since one test may spoil many others.
fn print_group<'a>(
    screen: &Screen,
    group: &Group<'a>,
    results: &Results,
    named: &mut HashSet<&'a [String]>,
) {
    let (_, test) = group.tests[0];
    let (style, word) = label(test);
    let suite = suites_of(&group.tests, results);
    let (who, why) = (members(group), first_line_of_message(test.failure().unwrap_or(test)));
    let on_base = test.on_base.map(|it| format!(" ({})", it.phrase())).unwrap_or_default();
    screen.print(style, &word, &format!("{suite} {who}{why}{on_base}"));
    if let Some(message) = &test.base_message {
        screen.print(PLAIN, "", &format!("    on the base: {}", one_line(message, 200)));
    }
    if let Some((_, suspected)) = group.tests.iter().find(|(_, it)| !it.suspects.is_empty())
        && named.insert(&suspected.suspects)
    {
        let suspects = one_line(&some_of(&suspected.suspects, 3, ", "), 3 * MAX_ID_LENGTH);
        let id = one_line(&shell_words::quote(&suspected.id), MAX_ID_LENGTH);
        screen.print(
            PLAIN,
            "",
            &format!("    suspects: {suspects}; to find out: gpu-test why {id}"),
        );
    }
}

/// The suites of `tests` in brackets, if the run has several.
fn suites_of(tests: &[(&Suite, &Test)], results: &Results) -> String {
    let mut names: Vec<_> = tests.iter().map(|(suite, _)| name_of(suite, results)).collect();
    names.dedup();
    if results.suites.len() > 1 {
        format!(" [{}]", some_of(&names, 3, "; "))
    } else {
        String::new()
    }
}

fn members(group: &Group<'_>) -> String {
    let first = one_line(&group.tests[0].1.id, 200);
    match group.tests.len() - 1 {
        0 => first,
        others => format!("{first} and {others} more"),
    }
}

/// GitHub shows only ten annotations of each level, so each cause gets one, and new failures come first.
fn annotate(screen: &Screen, group: &Group<'_>) {
    let (_, test) = group.tests[0];
    let Some(failure) = test.failure() else { return };
    let mut lines = Vec::from_iter(test.on_base.map(|label| format!("({})", label.phrase())));
    lines.extend(failure.message.clone());
    lines.extend(test.suspicions().iter().map(|text| format!("suspect: {text}")));
    let text = Excerpt::of(&printable(&lines.join("\n")), MAX_ANNOTATION_BYTES);
    let (level, command) = if test.fails() {
        (Level::Error, Command::error(&text))
    } else {
        (Level::Warning, Command::warning(&text))
    };
    let mut command = command.titled(&format!("{} {}", label(test).1, members(group)));
    if let Some(file) = &failure.file {
        command = command.at(&screen.mask(&file.to_string_lossy()), failure.line);
    }
    screen.annotate(level, &command);
}

fn print_failed_and_flaky(screen: &Screen, results: &Results) {
    let groups = groups(results);
    // The parts of a merge have made their own.
    if screen.is_github() && results.parts.is_empty() {
        for group in &groups {
            annotate(screen, group);
        }
    }
    print_comparison(screen, results);
    let mut named = HashSet::new();
    for group in groups.iter().take(MAX_FAILURES_IN_FULL) {
        print_group(screen, group, results, &mut named);
    }
    if groups.len() > MAX_FAILURES_IN_FULL {
        screen.print(PLAIN, "", &format!("and {} more", groups.len() - MAX_FAILURES_IN_FULL));
    }
    let remarks = results.tests().filter_map(|(_, test)| Some((&test.id, test.remark()?)));
    for (id, remark) in remarks.take(MAX_FAILURES_IN_FULL) {
        screen.print(YELLOW, "note:", &format!(" {} {remark}", one_line(id, MAX_ID_LENGTH)));
    }
}

fn first_line(text: Option<&str>) -> Option<&str> {
    text?.lines().next()
}
