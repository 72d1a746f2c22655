//! The results in the compact form that `page/data.js` reads.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::logs::Logs;
use crate::{Attempt, Coverage, Outcome, Results, Suite, Test, one_line, printable};

/// Once stories take up this many bytes, further ones keep little more than their messages.
const STORY_BYTES: usize = 16 << 20;
const BRIEF_MESSAGE: usize = 200;

#[derive(Serialize)]
pub(super) struct Data<'a> {
    run: Value,
    /// For each suite.
    rows: Vec<Vec<Row<'a>>>,
    details: Vec<Value>,
    logs: Logs,
}

/// How many characters its id shares with the one before, the rest of its id, its outcome, start,
/// duration and worker, and the index of its story.
#[derive(Serialize)]
struct Row<'a>(usize, Cow<'a, str>, Outcome, Option<f64>, f64, Option<usize>, Option<usize>);

/// All else that there is to say of a test. Those skipped for one reason share theirs.
#[derive(Default)]
struct Stories {
    all: Vec<Value>,
    indices: HashMap<String, usize>,
    /// Failures have a budget of their own, which other tests cannot use up.
    failure_bytes: usize,
    other_bytes: usize,
}

impl<'a> Data<'a> {
    pub(super) fn new(results: &'a Results, logs: Logs) -> Self {
        let mut stories = Stories::default();
        let rows = results.suites.iter().map(|suite| rows(suite, &mut stories)).collect();
        let run = json!({
            "status": results.status,
            "reason": results.reason,
            "counts": results.counts().to_string(),
            "commit": results.commit,
            "started": results.started,
            "duration": results.duration,
            "parts": results.parts,
            "steps": results.steps,
            "suites": results.suites.iter().map(suite).collect::<Value>(),
            "coverage": results.coverage.as_ref().map(coverage),
        });
        Self { run: cleaned(run), rows, details: stories.all, logs }
    }
}

fn suite(suite: &Suite) -> Value {
    json!({
        "title": suite.title(),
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

fn coverage(coverage: &Coverage) -> Value {
    let missed = coverage.changed.iter().flat_map(crate::ChangedLines::missed_ranges);
    json!({
        "total": coverage.to_string(),
        "too_low": coverage.too_low,
        "changed": coverage.changed.as_ref().map(ToString::to_string),
        "missed": missed.collect::<Vec<_>>(),
    })
}

fn rows<'a>(suite: &'a Suite, stories: &mut Stories) -> Vec<Row<'a>> {
    let short = |seconds: f64| (seconds * 1e4).round() / 1e4;
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~');
    let mut previous: Option<(&Test, Option<usize>)> = None;
    let row = |test: &'a Test| {
        // Only in plain ASCII are bytes here the same as characters there.
        let pairs = test.id.bytes().zip(previous.map_or("", |(it, _)| &it.id).bytes());
        let shared = pairs.take_while(|&(ours, theirs)| ours == theirs && is_plain(ours)).count();
        // A cancelled run has little time, and may have left most of its tests in the same way.
        let same = previous.filter(|(it, _)| is_left_alike(it, test));
        let story = same.map_or_else(|| stories.add(test), |(_, story)| story);
        previous = Some((test, story));
        let rest = &test.id[shared..];
        let rest = if rest.bytes().all(is_plain) { rest.into() } else { printable(rest).into() };
        let (start, duration) = (test.start.map(short), short(test.duration));
        Row(shared, rest, test.outcome, start, duration, test.worker, story)
    };
    suite.tests.iter().map(row).collect()
}

/// Whether neither was started, for one reason.
fn is_left_alike(a: &Test, b: &Test) -> bool {
    let marks = |test: &Test| (test.attempts, test.call, test.quarantined, test.recent);
    a.attempts == 0 && marks(a) == marks(b) && a.last == b.last && a.rerun == b.rerun
}

impl Stories {
    fn add(&mut self, test: &Test) -> Option<usize> {
        let is_routine = test.outcome == Outcome::Passed && test.attempts == 1 && !test.quarantined;
        if is_routine && test.call.is_none() && test.properties.is_empty() && test.message.is_none()
        {
            return None;
        }
        let bytes =
            if test.failure().is_some() { &mut self.failure_bytes } else { &mut self.other_bytes };
        let is_brief = *bytes > STORY_BYTES;
        let dated = |earlier: &Attempt| {
            let when = json!({"start": earlier.start, "duration": earlier.duration, "worker": earlier.worker});
            json!({"when": when, "what": attempt(earlier, is_brief)})
        };
        let story = json!({
            "last": attempt(test, is_brief),
            "earlier": test.earlier.iter().map(dated).collect::<Value>(),
            "attempts": test.attempts,
            "call": test.call,
            "flaky": test.flaky,
            "quarantined": test.quarantined,
            "remark": test.remark(),
            "rerun": test.rerun,
        });
        Some(*self.indices.entry(story.to_string()).or_insert_with_key(|text| {
            *bytes += text.len();
            self.all.push(cleaned(story));
            self.all.len() - 1
        }))
    }
}

fn attempt(attempt: &Attempt, is_brief: bool) -> Value {
    let Attempt { outcome, cause, message, traceback, output, file, line, properties, .. } =
        attempt;
    if is_brief {
        let message = message.as_deref().map(|message| one_line(message, BRIEF_MESSAGE));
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
            let said = fields
                .into_iter()
                .filter(|(_, it)| !matches!(it, Value::Null | Value::Bool(false)));
            said.map(|(name, value)| (name, cleaned(value))).collect()
        }
        other => other,
    }
}
