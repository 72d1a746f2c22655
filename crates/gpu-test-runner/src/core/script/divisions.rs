//! Sums up how the shards have divided each call of a script, for `merge` to compare.

use std::collections::BTreeMap;

use gpu_test_report::Split;

use crate::{Event, Shard};

#[derive(Default)]
pub(super) struct Divisions {
    /// By the number of the call.
    splits: BTreeMap<u32, Split>,
    cut_files: BTreeMap<String, String>,
}

impl Divisions {
    /// Each rank of a call says how it is divided, and the first counts.
    pub(super) fn add(&mut self, call: u32, split: Split) {
        self.splits.entry(call).or_insert(split);
    }

    pub(super) fn add_cut_file(&mut self, call: u32, file: &str, digest: String) {
        self.cut_files.insert(format!("{file} (call {call})"), digest);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.splits.is_empty()
    }

    /// The digests are equal on all shards only if those made the same calls, and divided each alike.
    /// The order of the calls does not count, since a script may run them side by side.
    pub(super) fn sum_up(&self, shard: &Shard) -> Event {
        let splits = || self.splits.values();
        let mut split = Split::of(splits().map(|it| (it.collection.as_str(), it.total)));
        split.assignment = Split::of(splits().map(|it| (it.assignment.as_str(), 0))).assignment;
        split.total = splits().map(|it| it.total).sum();
        split.coarse = true;
        split.cut_files.clone_from(&self.cut_files);
        let calls = self.splits.len();
        let share = format!("shard {shard} has had its share of each of {calls} calls");
        Event::Divided { split, share }
    }
}
