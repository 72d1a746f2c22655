//! Groups the tests that fail in the same way, so that reports show each cause once.

use std::path::{Path, PathBuf};

use indexmap::{IndexMap, IndexSet};

use crate::{Attempt, Cause, OnBase, Outcome, Results, Suite, Test};

/// What the failures with one cause have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FailureKey {
    outcome: Outcome,
    cause: Option<Cause>,
    place: Option<(PathBuf, u32)>,
    /// The exception and its message, and then any further ones, [`without_numbers`].
    pub message: String,
}

impl FailureKey {
    /// The key of a failed attempt.
    pub fn of(attempt: &Attempt) -> Self {
        let Attempt { outcome, cause, message, traceback, file, line, .. } = attempt;
        // An error from outside the project's code is put on the first line of each test that meets it.
        let is_real = |line: &u32| {
            let name = file.as_deref().and_then(Path::file_name).unwrap_or_default().display();
            let is_in_traceback = |text: &String| text.contains(&format!("{name}:{line}:"));
            *outcome != Outcome::Error || traceback.as_ref().is_some_and(is_in_traceback)
        };
        let message = message.as_deref().unwrap_or_default();
        // No two files share a syntax error, although its words may be the same.
        let is_in_syntax =
            ["SyntaxError", "IndentationError"].iter().any(|it| message.starts_with(it));
        let place = file.clone().zip(line.filter(is_real).or(is_in_syntax.then_some(0)));
        let errors = [without_explanation(message)].into_iter();
        let errors = errors.chain(attempt.other_errors.iter().map(String::as_str));
        let errors: IndexSet<_> = errors.map(without_numbers).collect();
        let message = Vec::from_iter(errors).join("\n");
        Self { outcome: *outcome, cause: *cause, place, message }
    }
}

/// Cuts off the values and the difference that pytest adds to a failed assertion.
fn without_explanation(message: &str) -> &str {
    if message.trim_start_matches("AssertionError: ").starts_with("assert ") {
        return message.lines().next().unwrap_or_default();
    }
    message.split("\nassert ").next().unwrap_or_default()
}

/// Replaces each number, list of numbers, address, hash and path by `#`. Names such as `fp8` stay.
pub fn without_numbers(text: &str) -> String {
    let is_in_word = |it: char| it.is_alphanumeric() || "_.-+/\\~".contains(it);
    let mut general = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let length = rest.find(|it| !is_in_word(it)).unwrap_or(rest.len()).max(first.len_utf8());
        let (word, after) = rest.split_at(length);
        if !is_incidental(word) {
            general.push_str(word);
        } else if general.ends_with("#, ") {
            general.truncate(general.len() - 2);
        } else {
            general.push('#');
        }
        rest = after;
    }
    general
}

fn is_incidental(word: &str) -> bool {
    let has_digit = word.contains(|it: char| it.is_ascii_digit());
    let is_hash = word.len() >= 8 && word.chars().all(|it| it.is_ascii_hexdigit() || it == '-');
    word.trim_start_matches(['-', '+', '.']).starts_with(|it: char| it.is_ascii_digit())
        || (has_digit && is_hash)
        || (word.len() > 1 && word.contains(['/', '\\']))
}

/// What a test's failure means for its run, from the most serious.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(clippy::exhaustive_enums, reason = "only this project's crates use it")]
pub enum Standing {
    /// It fails the run.
    Failed,
    /// It was running when the run ended.
    CutOff,
    /// It passed on a retry.
    Flaky,
    /// It failed in quarantine.
    Quarantined,
}

impl Standing {
    /// Returns `None` for a test with nothing to show.
    pub fn of(test: &Test) -> Option<Self> {
        match test.outcome {
            _ if test.flaky => Some(Self::Flaky),
            _ if test.was_cut_off() => Some(Self::CutOff),
            outcome if !outcome.is_failure() => None,
            _ if test.quarantined => Some(Self::Quarantined),
            _ => Some(Self::Failed),
        }
    }
}

/// The tests with one cause, one standing and one result on the base.
#[derive(Debug)]
#[non_exhaustive]
pub struct Group<'a> {
    /// What their failure means for the run.
    pub standing: Standing,
    /// Never empty.
    pub tests: Vec<(&'a Suite, &'a Test)>,
}

/// All groups: by their standing, then with new failures first, and then as they happened.
pub fn groups(results: &Results) -> Vec<Group<'_>> {
    let mut by_key = IndexMap::<_, Vec<_>>::new();
    for (suite, test) in results.tests() {
        let Some(standing) = Standing::of(test) else { continue };
        let key = FailureKey::of(test.failure().unwrap_or(test));
        // Tests that were cut off share only the reason for that.
        let own = (standing == Standing::CutOff).then_some(&test.id);
        by_key.entry((standing, test.on_base, key, own)).or_default().push((suite, test));
    }
    by_key.sort_by_cached_key(|&(standing, on_base, ..), _| {
        (standing, on_base == Some(OnBase::Fails), on_base.is_none(), on_base)
    });
    by_key.into_iter().map(|((standing, ..), tests)| Group { standing, tests }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(message: &str, line: u32) -> FailureKey {
        let mut attempt = Attempt::new(Outcome::Failed);
        attempt.message = Some(message.into());
        attempt.file = Some("a.py".into());
        attempt.line = Some(line);
        FailureKey::of(&attempt)
    }

    #[test]
    fn numbers_addresses_and_paths_do_not_tell_failures_apart() {
        for [one, other] in [
            ["assert 0.031 < 0.02", "assert -1.5e-03 < 2"],
            ["OSError: no '/tmp/a/x.bin'", "OSError: no '/tmp/b-1/y.bin'"],
            ["Error: <T at 0x7f01> on cuda:0", "Error: <T at 0x7fab> on cuda:1"],
            ["Error: shape [2, 3] of 1.5GiB", "Error: shape [2, 3, 4] of 20MiB"],
            ["Error: job ab12cd34-ef56", "Error: job ff12cd34-ef57"],
            ["assert x == 1\n +  where x = f(a)", "assert x == 2\n +  where x = f(b)"],
        ] {
            assert_eq!(key(one, 1), key(other, 1));
        }
    }

    #[test]
    fn the_exception_the_words_and_the_place_do() {
        for [one, other] in [
            ["KeyError: 1", "IndexError: 1"],
            ["TypeError: no fp8", "TypeError: no fp16"],
            ["assert nan < 1", "assert 2 < 1"],
            ["Error: CUDA:\nout of memory", "Error: CUDA:\nillegal address"],
        ] {
            assert_ne!(key(one, 1), key(other, 1));
        }
        assert_ne!(key("assert False", 1), key("assert False", 2));
    }
}
