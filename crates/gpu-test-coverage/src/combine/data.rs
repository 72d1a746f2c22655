//! Coverage data in memory, and the union of two lots of it.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::{IndexMap, IndexSet};

/// What was measured. One data file cannot hold both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Lines,
    Arcs,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lines => "lines",
            Self::Arcs => "branches",
        })
    }
}

/// One data file, as it was read.
pub(super) struct Fragment {
    /// `None` if nothing ran.
    pub(super) kind: Option<Kind>,
    pub(super) contexts: Vec<String>,
    pub(super) files: Vec<(String, Source)>,
}

/// What is known of one source file.
#[derive(Default)]
pub(super) struct Source {
    /// The plugin that measured it. Empty for Python.
    pub(super) tracer: String,
    /// By the index of the context. Empty for a file that never ran.
    pub(super) executed: BTreeMap<usize, Executed>,
}

impl Source {
    /// A file that never ran may yet turn out to be any plugin's.
    fn claimed_by(&self) -> Option<&str> {
        match self.tracer.as_str() {
            "" if self.executed.is_empty() => None,
            "" => Some("Python's own tracer"),
            plugin => Some(plugin),
        }
    }
}

#[derive(Default)]
pub(super) struct Executed {
    /// Line n is bit n % 8 of byte n / 8.
    pub(super) lines: Vec<u8>,
    pub(super) arcs: Vec<(i32, i32)>,
}

impl Executed {
    fn add(&mut self, other: Self) {
        self.lines.resize(self.lines.len().max(other.lines.len()), 0);
        for (ours, theirs) in self.lines.iter_mut().zip(other.lines) {
            *ours |= theirs;
        }

        self.arcs.extend(other.arcs);
        #[expect(
            clippy::stable_sort_primitive,
            reason = "it merges two sorted runs in linear time"
        )]
        self.arcs.sort();
        self.arcs.dedup();
    }
}

#[derive(Default)]
pub(super) struct Union {
    pub(super) kind: Option<Kind>,
    pub(super) contexts: IndexSet<String>,
    pub(super) files: IndexMap<String, Source>,
}

impl Union {
    /// Adds all of `fragment`, or else none of it, and says why not.
    pub(super) fn add(&mut self, fragment: Fragment) -> Result<(), String> {
        if let Some((ours, theirs)) = self.kind.zip(fragment.kind)
            && ours != theirs
        {
            return Err(format!("it measured {theirs}, and the other data measured {ours}"));
        }
        for (path, source) in &fragment.files {
            let ours = self.files.get(path).and_then(Source::claimed_by);
            if let Some((ours, theirs)) = ours.zip(source.claimed_by())
                && ours != theirs
            {
                return Err(format!(
                    "it measured {path} with {theirs}, and other data with {ours}"
                ));
            }
        }

        self.kind = self.kind.or(fragment.kind);
        let contexts: Vec<_> =
            fragment.contexts.into_iter().map(|name| self.contexts.insert_full(name).0).collect();
        for (path, source) in fragment.files {
            let ours = self.files.entry(path).or_default();
            if ours.tracer.is_empty() {
                ours.tracer = source.tracer;
            }
            for (context, executed) in source.executed {
                ours.executed.entry(contexts[context]).or_default().add(executed);
            }
        }
        Ok(())
    }
}
