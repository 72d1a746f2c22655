//! Errors that say what to do next.

use std::fmt;

/// An error with a `hint:` line.
#[derive(Debug)]
struct Hinted {
    problem: String,
    hint: String,
}

impl fmt::Display for Hinted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)
    }
}

impl std::error::Error for Hinted {}

pub(crate) fn error(problem: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
    Hinted { problem: problem.into(), hint: hint.into() }.into()
}

pub(crate) fn of(error: &anyhow::Error) -> Option<&str> {
    error.downcast_ref::<Hinted>().map(|hinted| hinted.hint.as_str())
}

/// Names the spelling nearest to `wrong`, or else all of them. `kinds` is a plural noun.
pub(crate) fn spelling(wrong: &str, kinds: &str, right: &[&str]) -> String {
    let scored = right.iter().map(|word| (strsim::jaro_winkler(wrong, word), word));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, word)) if likeness > 0.8 => format!("did you mean `{word}`?"),
        _ => format!("the {kinds} are {}", right.join(", ")),
    }
}
