//! Describes a failure by the statements that led to it. Unlike line numbers, those outlast an edit
//! further up, and unlike messages, they tell two bare assertions apart.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use gpu_test_report::{FailureKey, Test, without_numbers};

use crate::base::digest;

const MAX_STATEMENT_LINES: usize = 30;

/// The lines of the project's files that have been read, trimmed and without their numbers.
#[derive(Default)]
pub(crate) struct Sources(HashMap<PathBuf, Vec<String>>);

impl Sources {
    /// Sets the `signature` of each failed attempt that has none.
    pub(crate) fn sign(&mut self, test: &mut Test) {
        let attempts = test.attempts_mut();
        for attempt in attempts.filter(|it| it.outcome.is_failure() && it.signature.is_none()) {
            let file = attempt.file.clone().unwrap_or_default();
            let kind = format!("{} {:?} {}", attempt.outcome, attempt.cause, file.display());
            let mut parts = vec![kind, FailureKey::of(attempt).message];
            let places = attempt.callers.drain(..).chain(attempt.line.map(|line| (file, line)));
            parts.extend(places.map(|(file, line)| statement(self.lines_of(&file), line as usize)));
            attempt.signature = Some(digest::short(parts));
        }
    }

    fn lines_of(&mut self, file: &Path) -> &[String] {
        self.0.entry(file.into()).or_insert_with(|| {
            let path = Some(super::current_root().join(file)).filter(|path| path.is_file());
            let bytes = path.and_then(|path| fs::read(path).ok()).unwrap_or_default();
            String::from_utf8_lossy(&bytes).lines().map(|it| without_numbers(it.trim())).collect()
        })
    }
}

/// The statement that begins on line `number`, and how many like it come before it in its function.
fn statement(lines: &[String], number: usize) -> String {
    let text_at = |start: usize| {
        let mut text = String::new();
        for line in lines.iter().skip(start).take(MAX_STATEMENT_LINES) {
            text.push_str(line);
            if text.matches(['(', '[', '{']).count() <= text.matches([')', ']', '}']).count() {
                break;
            }
        }
        text
    };
    let is_heading = |index: usize| lines[index].trim_start_matches("async ").starts_with("def ");
    let Some(index) = number.checked_sub(1).filter(|&index| index < lines.len()) else {
        return String::new();
    };
    let text = text_at(index);
    let before = (0..index).rev().take_while(|&other| !is_heading(other + 1));
    format!("{} {text}", before.filter(|&other| text_at(other) == text).count())
}
