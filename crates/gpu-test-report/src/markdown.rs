//! The summary that people read on a job's page.
//!
//! Text from tests stands only inside HTML blocks, where Markdown is not interpreted, so escaping
//! it for HTML is enough.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};

use crate::{
    Attempt, Coverage, CoverageNotes, Group, Results, Standing, Status, Suite, Test, Version,
    elapsed, groups, one_line, printable,
};

const MAX_LINE_CHARS: usize = 300;
/// The most bytes of one failure's details, so that the first does not crowd out the rest.
const MAX_DETAILS_BYTES: usize = 8000;
/// Later causes of failure get one line each, so that none is crowded out.
const MAX_IN_FULL: usize = 50;
const MAX_LISTED: usize = 20;
const SLOWEST: usize = 10;
const MAX_UNCOVERED_FILES: usize = 50;
const HOW_TO_RUN_FAILURES: &str = "<p>To run all of these on your own machine, with or without a GPU, \
    download this job's results and run <code>gpu-test run --only-failed DIR</code>.</p>\n\n";

/// Renders a summary of at most `limit` bytes. What does not fit is left out, from the end.
pub fn markdown(results: &Results, limit: usize) -> String {
    const CUT: &str = "_The rest does not fit here. `results.json` has all of it._\n";
    let named = |suite: &Suite, test: &Test| match results.suites.len() {
        1 => code(&test.id),
        _ => format!("{} {}", code(&suite.title()), code(&test.id)),
    };
    let groups = groups(results);
    let failures = |standing| {
        let wanted = groups.iter().enumerate().filter(move |(_, it)| it.standing == standing);
        wanted.map(|(index, group)| failure(group, &named, index < MAX_IN_FULL))
    };
    let remarks = results.tests().filter_map(|(suite, test)| {
        Some(format!("<p>{} {}.</p>\n\n", named(suite, test), test.remark()?))
    });
    let of_suites = results.suites.iter().flat_map(|suite| &suite.warnings);
    let warnings = results.warnings.iter().chain(of_suites).map(|text| pre(text));
    let slowest = results.slowest(SLOWEST).into_iter().map(|(suite, test)| {
        format!("<tr><td>{}</td><td>{}</td></tr>\n", elapsed(test.duration), named(suite, test))
    });
    let slowest = Some(slowest.collect::<String>()).filter(|rows| !rows.is_empty());

    let has_failures = groups.iter().any(|group| group.standing == Standing::Failed);
    let advice = has_failures.then(|| HOW_TO_RUN_FAILURES.into());
    let figures = results.coverage.iter().flat_map(coverage);

    let blocks = [headline(results), suites(results), versions(results)]
        .into_iter()
        .chain(section("Compared with the base", comparison(results, &named)))
        .chain(section("Failures", failures(Standing::Failed).chain(advice)))
        .chain(section("Running when the run ended", failures(Standing::CutOff)))
        .chain(section("Failed in quarantine", failures(Standing::Quarantined)))
        .chain(section("Flaky", failures(Standing::Flaky)))
        .chain(section("Over recent runs", remarks))
        .chain(section("Coverage", figures.chain(coverage_notes(&results.coverage_notes))))
        .chain(section("Warnings", warnings))
        .chain(section("Slowest", slowest.map(|rows| format!("<table>\n{rows}</table>\n\n"))));
    let mut summary = String::new();
    for block in blocks {
        if summary.len() + block.len() + CUT.len() > limit {
            summary.push_str(if CUT.len() <= limit { CUT } else { "" });
            break;
        }
        summary.push_str(&block);
    }
    summary
}

/// Puts a heading before the first block, if there is one.
fn section(title: &str, blocks: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    let mut heading = Some(format!("### {title}\n\n"));
    blocks.into_iter().map(move |block| heading.take().unwrap_or_default() + &block)
}

fn headline(results: &Results) -> String {
    let Results { status, duration, reason, .. } = results;
    let totals = format!("{} in {}", results.counts(), elapsed(*duration));
    let reason = reason.as_deref().map(pre).unwrap_or_default();
    format!("## {} gpu-test {status}: {totals}\n\n{reason}", symbol(*status))
}

fn suites(results: &Results) -> String {
    if results.suites.is_empty() {
        return String::new();
    }
    let mut table =
        "<table>\n<tr><th>Suite</th><th>Status</th><th>Tests</th><th>Time</th></tr>\n".to_owned();
    for suite in &results.suites {
        let reason =
            suite.reason.as_ref().filter(|&reason| Some(reason) != results.reason.as_ref());
        let _ = writeln!(
            table,
            "<tr><td>{}</td><td>{} {}{}</td><td>{}</td><td>{}</td></tr>",
            code(&suite.title()),
            symbol(suite.status),
            suite.status,
            reason.map(|reason| format!("<br>{}", code(reason))).unwrap_or_default(),
            suite.counts(),
            elapsed(suite.duration),
        );
    }
    table + "</table>\n\n"
}

/// Renders one line for each distinct set of versions. If there are several sets, each line names
/// its suites.
fn versions(results: &Results) -> String {
    let shown = |version: &Version| {
        let remark = if version.verified { "" } else { " (not verified)" };
        code(&format!("{} {}", version.name, version.version)) + remark
    };
    let mut sets = IndexMap::<Vec<String>, Vec<String>>::new();
    for suite in results.suites.iter().filter(|suite| !suite.versions.is_empty()) {
        let versions = suite.versions.iter().map(shown).collect();
        sets.entry(versions).or_default().push(code(&suite.title()));
    }
    let mut text = String::new();
    for (versions, suites) in &sets {
        let of = if sets.len() > 1 { format!(" of {}", suites.join(", ")) } else { String::new() };
        let _ = writeln!(text, "<p>Versions{of}: {}</p>\n", versions.join(", "));
    }
    text
}

fn coverage_notes(notes: &CoverageNotes) -> Vec<String> {
    let mut blocks = Vec::new();
    if !notes.missing.is_empty() {
        let missing = pre(&notes.missing.join("\n"));
        blocks.push(format!("<p>There is no total. What is missing:</p>\n\n{missing}"));
    }
    blocks.extend(notes.unjudged().iter().chain(&notes.warnings).map(|text| pre(text)));
    blocks
}

/// Renders the coverage totals, and then a table of the changed lines that did not run.
fn coverage(coverage: &Coverage) -> Vec<String> {
    let mark = if coverage.too_low { "❌ " } else { "" };
    let changed =
        coverage.changed.as_ref().map(|changed| format!("; {changed}")).unwrap_or_default();
    let figures = escape(&one_line(&format!("{coverage}{changed}"), MAX_LINE_CHARS));
    let mut blocks = vec![format!("<p>{mark}{figures}.</p>\n\n")];
    let Some(changed) = &coverage.changed else { return blocks };
    let unmeasured = changed.unmeasured.iter().map(|path| (path.as_str(), "not measured".into()));
    let files: Vec<_> = changed.missed_ranges().chain(unmeasured).collect();
    if !files.is_empty() {
        let mut table =
            "<table>\n<tr><th>File</th><th>Changed lines not run</th></tr>\n".to_owned();
        for (path, lines) in files.iter().take(MAX_UNCOVERED_FILES) {
            let _ = writeln!(table, "<tr><td>{}</td><td>{}</td></tr>", code(path), code(lines));
        }
        if let more @ 1.. = files.len().saturating_sub(MAX_UNCOVERED_FILES) {
            let _ = writeln!(table, "<tr><td>and {more} more</td><td>in results.json</td></tr>");
        }
        blocks.push(table + "</table>\n\n");
    }
    blocks
}

/// Names a test, with its suite if there are several.
type Namer<'a> = &'a dyn Fn(&Suite, &Test) -> String;

fn comparison(results: &Results, named: Namer<'_>) -> Vec<String> {
    let mut blocks = Vec::new();
    blocks.extend(results.base.iter().map(|id| format!("<p>The base is {}.</p>\n\n", code(id))));
    for suite in results.suites.iter().filter(|suite| !suite.changed_packages.is_empty()) {
        let (title, changes) = (code(&suite.title()), pre(&suite.changed_packages.join("\n")));
        blocks.push(format!(
            "<p>Packages that differ from the last green run of {title}:</p>\n\n{changes}"
        ));
    }
    let skipped: Vec<_> = results.tests().filter(|(_, test)| test.newly_skipped).collect();
    if !skipped.is_empty() {
        let list = list_of(&skipped, named);
        blocks.push(format!("<p>⚠️ Passed on the base, and now skipped:</p>\n\n{list}"));
    }
    blocks
}

/// Renders a line for the group, and perhaps its first test in full.
fn failure(group: &Group<'_>, named: Namer<'_>, is_in_full: bool) -> String {
    let Some(((suite, test), others)) = group.tests.split_first() else { return String::new() };
    let attempt = test.failure().unwrap_or(test);
    let mut line = named(suite, test);
    if !others.is_empty() {
        let _ = write!(line, " and {} more", others.len());
    }
    line.extend(attempt.cause.map(|cause| format!(" ({cause})")));
    line.extend(first_line(attempt));
    line.extend(test.on_base.map(|label| format!(" <b>({})</b>", label.phrase())));
    if !is_in_full {
        return format!("<p>{line}</p>\n\n");
    }

    let mut body = pre(&attempt.details());
    body.extend(test.base_message.iter().map(|it| format!("On the base:\n\n{}", pre(it))));
    let suspicions: IndexSet<_> = group.tests.iter().flat_map(|(_, it)| it.suspicions()).collect();
    if !suspicions.is_empty() {
        let _ = write!(body, "Suspects:\n\n{}", pre(&Vec::from_iter(suspicions).join("\n")));
    }
    body.extend(test.rerun.iter().map(|rerun| format!("Run it again:\n\n{}", pre(rerun))));
    if !others.is_empty() {
        let _ = write!(body, "With the same cause:\n\n{}", list_of(others, named));
    }
    format!("<details><summary>{line}</summary>\n\n{body}</details>\n\n")
}

fn first_line(attempt: &Attempt) -> Option<String> {
    Some(format!(": {}", code(attempt.message.as_deref()?.lines().next()?)))
}

fn list_of(tests: &[(&Suite, &Test)], named: Namer<'_>) -> String {
    let mut list = "<ul>\n".to_owned();
    for (suite, test) in tests.iter().take(MAX_LISTED) {
        let why = first_line(test).filter(|_| test.newly_skipped);
        let _ = writeln!(list, "<li>{}{}</li>", named(suite, test), why.unwrap_or_default());
    }
    if let more @ 1.. = tests.len().saturating_sub(MAX_LISTED) {
        let _ = writeln!(list, "<li>and {more} more</li>");
    }
    list + "</ul>\n\n"
}

fn symbol(status: Status) -> &'static str {
    match status {
        Status::Passed => "✅",
        Status::Failed | Status::Error => "❌",
        Status::Skipped => "⏭️",
        Status::Cancelled => "🛑",
    }
}

fn code(text: &str) -> String {
    format!("<code>{}</code>", escape(&one_line(text, MAX_LINE_CHARS)))
}

fn pre(text: &str) -> String {
    let mut text = printable(text);
    if text.len() > MAX_DETAILS_BYTES {
        let head = text.floor_char_boundary(MAX_DETAILS_BYTES / 2);
        let tail = text.ceil_char_boundary(text.len() - MAX_DETAILS_BYTES / 2);
        text.replace_range(head..tail, "\n[... more in results.json ...]\n");
    }
    format!("<pre>{}</pre>\n\n", escape(&text))
}

fn escape(text: &str) -> String {
    // Links and fences are broken too, for renderers that do read Markdown inside HTML.
    quick_xml::escape::partial_escape(text)
        .replace("](", "]&#40;")
        .replace("```", "&#96;&#96;&#96;")
}
