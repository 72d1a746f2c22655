//! Decides which of the suites that run side by side may use which card. It does no I/O.
//!
//! A card is used by one suite at a time. Idle cards are set aside for the suites in their order, as
//! many as each wants. No suite can hold on to a card that it does not use, so the first in that order
//! gets every card that falls idle, and no two suites wait for each other.

use std::collections::{BTreeMap, BTreeSet};

/// What one suite has, and what it asks for. Cards have names that all suites agree on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Entry {
    /// The cards that the suite could use, the preferred ones first.
    pub(crate) cards: Vec<String>,
    pub(crate) in_use: Vec<String>,
    /// How many cards the suite wants, counting those in use.
    pub(crate) wanted: usize,
    /// Whether the suite lets all others go first, so that no card stands idle while it waits.
    pub(crate) goes_last: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// By the suites' numbers, which give their order.
    pub(crate) entries: BTreeMap<usize, Entry>,
    pub(crate) withdrawn: BTreeSet<String>,
}

impl Ledger {
    /// The healthy cards that the suite is using or may take now, the preferred ones first.
    pub(crate) fn available(&self, suite: usize) -> Vec<String> {
        let own = &self.entries[&suite];
        let in_use = self.entries.values().flat_map(|entry| &entry.in_use);
        let mut taken: BTreeSet<_> = in_use.chain(&self.withdrawn).collect();
        let mut in_order: Vec<_> = self.entries.iter().collect();
        in_order.sort_by_key(|(_, entry)| entry.goes_last);
        for (_, earlier) in in_order.into_iter().take_while(|&(&number, _)| number != suite) {
            let idle = earlier.cards.iter().filter(|card| !taken.contains(card));
            let missing = earlier.wanted.saturating_sub(earlier.in_use.len());
            let set_aside: Vec<_> = idle.take(missing).collect();
            taken.extend(set_aside);
        }
        let is_own = |card: &String| own.in_use.contains(card) && !self.withdrawn.contains(card);
        own.cards.iter().filter(|card| is_own(card) || !taken.contains(card)).cloned().collect()
    }

    /// How many of the suite's cards are not sick.
    pub(crate) fn healthy(&self, suite: usize) -> usize {
        self.entries[&suite].cards.iter().filter(|card| !self.withdrawn.contains(*card)).count()
    }
}
