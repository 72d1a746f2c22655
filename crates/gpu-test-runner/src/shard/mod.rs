//! One part of a suite that several machines divide among them, without talking to each other.

mod split;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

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
}

impl Shard {
    /// Returns `None` unless `number` is from 1 to `count`.
    pub fn new(number: usize, count: usize) -> Option<Self> {
        let index = number.checked_sub(1).filter(|&index| index < count)?;
        Some(Self { index, head_starts: vec![0; count] })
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
        let numbers = split::assign(items, &self.head_starts).into_iter().map(|index| index + 1);
        items.iter().map(|item| item.id.to_owned()).zip(numbers).collect()
    }
}

/// Formats as `K/N`.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number(), self.count())
    }
}
