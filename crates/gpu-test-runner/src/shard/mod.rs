//! One part of a suite that several machines divide among them, without talking to each other.

mod split;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use gpu_test_report::Split;

pub(crate) use self::split::Item;
use crate::estimates::{file_of, micros};

/// The `number`th of `count` parts. Given the same test ids,
/// [`durations`](crate::Options::durations) and head starts, the shards run each test exactly once,
/// in whatever order they collect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    /// How much other work each shard has, in microseconds.
    head_starts: Vec<u64>,
    pub(crate) division: Division,
}

/// What the shards divide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Division {
    Suite,
    /// One of a script's calls. Their ids decide which shard is served first, so that small calls
    /// do not all go to one.
    Call,
    /// A call that goes whole to the shard that is served first.
    WholeCall,
}

impl Shard {
    /// Returns `None` unless `number` is from 1 to `count`.
    pub fn new(number: usize, count: usize) -> Option<Self> {
        let index = number.checked_sub(1).filter(|&index| index < count)?;
        Some(Self { index, head_starts: vec![0; count], division: Division::Suite })
    }

    /// Counts from 1.
    pub fn number(&self) -> usize {
        self.index + 1
    }

    /// How many shards there are.
    pub fn count(&self) -> usize {
        self.head_starts.len()
    }

    /// Says how much other work each shard has, from the first on. Busier ones get fewer tests.
    #[must_use]
    #[doc(hidden)]
    pub fn beside(mut self, other_work: &[Duration]) -> Self {
        self.head_starts.fill(0);
        for (head_start, &work) in self.head_starts.iter_mut().zip(other_work) {
            *head_start = micros(work);
        }
        self
    }

    /// How much work each shard will have in all, if the suite has just these tests.
    #[doc(hidden)]
    pub fn forecast(&self, durations: &BTreeMap<String, Duration>) -> Vec<Duration> {
        let item = |(id, &time)| Item::new(String::as_str(id), file_of(id), micros(time), true);
        let items: Vec<_> = durations.iter().map(item).collect();
        let mut loads = self.head_starts.clone();
        for (item, index) in items.iter().zip(split::assign(&items, &self.head_starts)) {
            loads[index] += item.weight;
        }
        loads.into_iter().map(Duration::from_micros).collect()
    }

    /// The number of the shard that each item's id belongs to.
    pub(crate) fn assign(&self, items: &[Item<'_>]) -> HashMap<String, usize> {
        let (indexes, first) = match self.division {
            Division::Suite => (split::assign(items, &self.head_starts), 0),
            Division::Call => (split::assign(items, &vec![0; self.count()]), draw(items)),
            Division::WholeCall => (vec![0; items.len()], draw(items)),
        };
        let numbers = indexes.into_iter().map(|index| (index + first) % self.count() + 1);
        items.iter().map(|item| item.id.to_owned()).zip(numbers).collect()
    }
}

/// A number that every shard draws alike from the items' ids.
fn draw(items: &[Item<'_>]) -> usize {
    let digest = Split::of(items.iter().map(|item| (item.id, 0))).collection;
    digest.bytes().map(usize::from).sum()
}

/// Formats as `K/N`.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number(), self.count())
    }
}
