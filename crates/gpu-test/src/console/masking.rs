//! Masks secrets in what is not plain text: results and tests' ids.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use gpu_test_report::Results;

use super::Console;

impl Console {
    pub(crate) fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    /// Call this last before results are written, when all secrets are known.
    pub(crate) fn mask_results(&self, results: &mut Results) {
        results.edit_text(|text| self.mask_in_place(text));
        for suite in &mut results.suites {
            let mut ids = MaskedIds::default();
            for test in &mut suite.tests {
                ids.mask(&mut test.id, self);
                test.edit_suspects(|id| ids.mask(id, self));
            }
            for attempt in suite.workers.iter_mut().filter_map(|it| it.voided.as_mut()) {
                ids.mask(&mut attempt.test, self);
            }
        }
    }
}

/// Masks the ids of one suite's tests. Ids that differ stay different, and an id is masked the same
/// way each time, even if a secret has been declared meanwhile.
#[derive(Default)]
pub(crate) struct MaskedIds {
    /// The masked form of each id so far, if it has one.
    known: HashMap<String, Option<String>>,
    taken: HashSet<String>,
}

impl MaskedIds {
    pub(crate) fn mask(&mut self, id: &mut String, console: &Console) {
        if !self.known.contains_key(id) {
            let masked = match console.screen.secrets.borrow().mask_id(id) {
                Cow::Owned(masked) => Some(self.reserve(&masked)),
                Cow::Borrowed(_) => None,
            };
            self.known.insert(id.clone(), masked);
        }
        if let Some(masked) = &self.known[id] {
            id.clone_from(masked);
        }
    }

    /// Two spellings or two pieces of one secret are masked alike.
    fn reserve(&mut self, masked: &str) -> String {
        let mut id = masked.to_owned();
        while !self.taken.insert(id.clone()) {
            id = format!("{id} #{}", self.taken.len() + 1);
        }
        id
    }
}
