//! The levels of the file that bear on one suite, or on the run as a whole.

use std::path::Path;

use indexmap::IndexMap;

use super::Value;
use super::keys::{Level, Step, Suite, Top};

/// Each list goes from the least specific level to the most.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub(crate) path: &'a Path,
    /// The top level, and then the platform.
    pub(super) tops: Vec<&'a Top>,
    /// A suite as each of those defines it. There is none in the scope of the whole run.
    pub(super) suites: Vec<&'a Suite>,
}

impl<'a> Scope<'a> {
    pub(crate) fn shared_levels(&self) -> impl DoubleEndedIterator<Item = Level<'a>> {
        self.tops.iter().map(|top| top.level())
    }

    pub(crate) fn suite_levels(&self) -> impl DoubleEndedIterator<Item = Level<'a>> {
        self.suites.iter().map(|suite| suite.level())
    }

    /// The most specific value of a key.
    pub(crate) fn pick<T>(&self, key: impl Fn(Level<'a>) -> Option<&'a T>) -> Option<&'a T> {
        self.shared_levels().chain(self.suite_levels()).rev().find_map(key)
    }

    /// The same, for a key that no suite has.
    pub(crate) fn pick_top<T>(&self, key: impl Fn(&'a Top) -> Option<&'a T>) -> Option<&'a T> {
        self.tops.iter().copied().rev().find_map(key)
    }

    /// The same, for a key that only a suite has.
    pub(crate) fn pick_own<T>(&self, key: impl Fn(&'a Suite) -> Option<&'a T>) -> Option<&'a T> {
        self.suites.iter().copied().rev().find_map(key)
    }

    /// The maps merge, and one variable's lists replace each other.
    pub(crate) fn prepend(&self) -> IndexMap<&'a str, &'a [Value]> {
        let levels = self.shared_levels().chain(self.suite_levels());
        let entries = levels.filter_map(|level| level.prepend).flatten();
        entries.map(|(name, list)| (name.as_str(), &**list)).collect()
    }

    /// A suite's own steps, or else those that come before all suites.
    pub(crate) fn steps(&self) -> Vec<&'a Step> {
        let levels: Vec<_> = if self.suites.is_empty() {
            self.shared_levels().collect()
        } else {
            self.suite_levels().collect()
        };
        let lists = levels.into_iter().filter_map(|level| level.setup);
        lists.flat_map(|list| list.iter().map(|step| &**step)).collect()
    }
}
