//! The results in the compact form that `page/data.js` reads.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::ptr;

use serde::Serialize;
use serde_json::{Value, json};

use super::logs::Logs;
use crate::{
    Attempt, ChangedLines, Coverage, OnBase, Outcome, Results, Suite, Test, groups, one_line,
    printable,
};

/// Once the tests' details take up this many bytes, later ones keep only a shortened message.
const MAX_DETAILS_BYTES: usize = 16 << 20;
const MAX_BRIEF_MESSAGE_CHARS: usize = 200;

#[derive(Serialize)]
pub(super) struct Data<'a> {
    run: Value,
    /// One list of rows for each suite.
    rows: Vec<Vec<Row<'a>>>,
    details: Vec<Value>,
    logs: Logs,
}

/// One test: the length of the prefix that its id shares with the previous row's, the rest of its
/// id, its outcome, start, duration and worker, and its index into `Data::details`.
#[derive(Serialize)]
struct Row<'a>(usize, Cow<'a, str>, Outcome, Option<f64>, f64, Option<usize>, Option<usize>);

/// Everything about the tests that does not fit in a [`Row`]. Tests with identical details, such as
/// those skipped for the same reason, share one entry.
#[derive(Default)]
struct DetailsTable {
    all: Vec<Value>,
    indices: HashMap<String, usize>,
    /// For each test that has failed, the place of its group in the order of [`groups`].
    groups: HashMap<*const Test, usize>,
    groups_shown: HashSet<usize>,
    /// Failures have a budget of their own, which other tests cannot use up.
    failure_bytes: usize,
    other_bytes: usize,
}

impl<'a> Data<'a> {
    pub(super) fn new(results: &'a Results, logs: Logs) -> Self {
        let mut details = DetailsTable::default();
        for (rank, group) in groups(results).iter().enumerate() {
            details.groups.extend(group.tests.iter().map(|&(_, test)| (ptr::from_ref(test), rank)));
        }
        let rows = results.suites.iter().map(|suite| rows(suite, &mut details)).collect();
        let run = json!({
            "status": results.status,
            "reason": results.reason,
            "counts": results.counts().to_string(),
            "commit": results.commit,
            "base": results.base,
            "warnings": results.warnings,
            "started": results.started,
            "duration": results.duration,
            "parts": results.parts,
            "steps": results.steps,
            "suites": results.suites.iter().map(suite).collect::<Value>(),
            "coverage": coverage(results),
        });
        Self { run: cleaned(run), rows, details: details.all, logs }
    }
}

fn suite(suite: &Suite) -> Value {
    let variant = suite.variant.as_ref().map(|variant| format!(".{variant}")).unwrap_or_default();
    json!({
        "title": suite.title(),
        "log": format!("{}{variant}.log", suite.name),
        "changed_packages": suite.changed_packages,
        "shard": suite.shard,
        "status": suite.status,
        "reason": suite.reason,
        "counts": suite.counts().to_string(),
        "start": suite.start,
        "duration": suite.duration,
        "warnings": suite.warnings,
        "workers": suite.workers,
        "versions": suite.versions,
        "gpus": suite.gpus,
    })
}

fn coverage(results: &Results) -> Value {
    let Results { coverage, coverage_notes: notes, .. } = results;
    if coverage.is_none() && notes.is_empty() {
        return Value::Null;
    }
    let changed = coverage.as_ref().and_then(|coverage| coverage.changed.as_ref());
    json!({
        "total": coverage.as_ref().map_or("no coverage total".into(), Coverage::to_string),
        "too_low": coverage.as_ref().is_some_and(|coverage| coverage.too_low),
        "changed": changed.map(ToString::to_string),
        "missed": changed.into_iter().flat_map(ChangedLines::missed_ranges).collect::<Vec<_>>(),
        "unmeasured": changed.iter().flat_map(|changed| &changed.unmeasured).collect::<Vec<_>>(),
        "missing": notes.missing,
        "remarks": ([notes.unjudged(), notes.warnings.clone()].concat()),
    })
}

fn rows<'a>(suite: &'a Suite, details: &mut DetailsTable) -> Vec<Row<'a>> {
    let short = |seconds: f64| (seconds * 1e4).round() / 1e4;
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~');
    let mut previous: Option<(&Test, Option<usize>)> = None;
    let row = |test: &'a Test| {
        // The prefix that an id has in common with the previous one is not repeated. It ends at the
        // first character that is not ASCII, where Rust's offsets and JavaScript's begin to differ.
        let pairs = test.id.bytes().zip(previous.map_or("", |(before, _)| &before.id).bytes());
        let shared = pairs.take_while(|&(ours, theirs)| ours == theirs && is_plain(ours)).count();
        // A cancelled run must write its reports quickly, and may have very many unstarted tests
        // with identical details. Reuse the previous entry without serializing them again.
        let same = previous.filter(|(before, _)| are_unstarted_alike(before, test));
        let entry = same.map_or_else(|| details.add(test), |(_, entry)| entry);
        previous = Some((test, entry));
        let rest = &test.id[shared..];
        let rest = if rest.bytes().all(is_plain) { rest.into() } else { printable(rest).into() };
        let start = test.start.map(short);
        let duration = short(test.duration);
        Row(shared, rest, test.outcome, start, duration, test.worker, entry)
    };
    suite.tests.iter().map(row).collect()
}

/// Whether neither test was started, and both have the same details.
fn are_unstarted_alike(a: &Test, b: &Test) -> bool {
    let marks = |test: &Test| (test.attempts, test.call, test.quarantined, test.recent, test.part);
    a.attempts == 0 && marks(a) == marks(b) && a.last == b.last
}

impl DetailsTable {
    fn add(&mut self, test: &Test) -> Option<usize> {
        let is_routine = test.outcome == Outcome::Passed
            && test.attempts == 1
            && !test.quarantined
            && test.reused.is_none();
        if is_routine && test.call.is_none() && test.properties.is_empty() && test.message.is_none()
        {
            return None;
        }
        let bytes =
            if test.failure().is_some() { &mut self.failure_bytes } else { &mut self.other_bytes };
        // The first of each group is kept whole, so that none hides another.
        let is_first =
            self.groups.get(&ptr::from_ref(test)).is_some_and(|&it| self.groups_shown.insert(it));
        let is_brief = *bytes > MAX_DETAILS_BYTES * (1 + usize::from(is_first));
        let dated = |earlier: &Attempt| {
            let when = json!({"start": earlier.start, "duration": earlier.duration, "worker": earlier.worker});
            json!({"when": when, "what": attempt(earlier, is_brief)})
        };
        let entry = json!({
            "last": attempt(test, is_brief),
            "earlier": test.earlier.iter().map(dated).collect::<Value>(),
            "attempts": test.attempts,
            "call": test.call,
            "part": test.part,
            "group": self.groups.get(&ptr::from_ref(test)),
            "on_base": test.on_base,
            "label": test.on_base.map(OnBase::phrase).or(test.newly_skipped.then_some("passed on the base")),
            "base_message": test.base_message,
            "newly_skipped": test.newly_skipped,
            "suspicions": Some(test.suspicions()).filter(|lines| !lines.is_empty()),
            "flaky": test.flaky,
            "quarantined": test.quarantined,
            "remark": test.remark().or(test.reused.map(|reused| match reused.attempt {
                Some(attempt) => format!("passed in attempt {attempt}, and was not run again"),
                None => "passed in an earlier run, and was not run again".into(),
            })),
            "rerun": test.rerun.as_ref().filter(|_| test.attempts > 0),
        });
        Some(*self.indices.entry(entry.to_string()).or_insert_with_key(|text| {
            *bytes += text.len();
            self.all.push(cleaned(entry));
            self.all.len() - 1
        }))
    }
}

fn attempt(attempt: &Attempt, is_brief: bool) -> Value {
    let Attempt { outcome, cause, message, traceback, output, file, line, properties, .. } =
        attempt;
    if is_brief {
        let message = message.as_deref().map(|message| one_line(message, MAX_BRIEF_MESSAGE_CHARS));
        let is_cut = traceback.is_some() || output.is_some() || !properties.is_empty();
        return json!({"outcome": outcome, "cause": cause, "message": message, "cut": is_cut});
    }
    json!({
        "outcome": outcome,
        "cause": cause,
        "message": message,
        "traceback": traceback,
        "output": output,
        "file": file.as_ref().map(|file| file.to_string_lossy()),
        "line": line,
        "properties": properties,
    })
}

/// Makes every string printable, and leaves out the fields that are null or false.
fn cleaned(value: Value) -> Value {
    match value {
        Value::String(text) => printable(&text).into(),
        Value::Array(items) => items.into_iter().map(cleaned).collect(),
        Value::Object(fields) => {
            let present = fields
                .into_iter()
                .filter(|(_, value)| !matches!(value, Value::Null | Value::Bool(false)));
            present.map(|(name, value)| (name, cleaned(value))).collect()
        }
        other => other,
    }
}
