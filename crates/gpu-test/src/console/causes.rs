//! Decides how much the console says of a failure, so that each cause is shown once.

use std::collections::HashMap;

use gpu_test_report::{FailureKey, Test};

use super::wording::MAX_FAILURES_IN_FULL;

/// So many further tests with one cause get a line each.
const MAX_REPEATS: usize = 5;

#[derive(Default)]
pub(super) struct Causes(HashMap<FailureKey, Seen>);

struct Seen {
    /// The suite and the id of the test that was shown in full.
    first: (String, String),
    repeats: usize,
}

pub(super) enum Showing {
    InFull,
    /// There have been too many causes to show more in full.
    Briefly,
    /// The test's own earlier attempt has shown it.
    AsBefore,
    /// This other test, or the same test in this other suite, has shown it.
    As(String),
    /// The same, and no later test with this cause is named.
    LastAs(String),
    Not,
}

impl Causes {
    /// `test` is a failed attempt of a test of `suite`. `is_final` says that no retry follows.
    pub(super) fn note(&mut self, suite: &str, test: &Test, is_final: bool) -> Showing {
        let (key, own) = (FailureKey::of(test), (suite.to_owned(), test.id.clone()));
        let Some(seen) = self.0.get_mut(&key) else {
            self.0.insert(key, Seen { first: own, repeats: 0 });
            let has_room = self.0.len() <= MAX_FAILURES_IN_FULL;
            return if has_room { Showing::InFull } else { Showing::Briefly };
        };
        if seen.first == own {
            return Showing::AsBefore;
        }
        let is_last = is_final && seen.repeats + 1 == MAX_REPEATS;
        let is_named = seen.repeats < MAX_REPEATS;
        seen.repeats += usize::from(is_final);
        let (first_suite, first) = &seen.first;
        match if *first == test.id { format!("in {first_suite}") } else { first.clone() } {
            first if is_last => Showing::LastAs(first),
            first if is_named => Showing::As(first),
            _ => Showing::Not,
        }
    }
}
