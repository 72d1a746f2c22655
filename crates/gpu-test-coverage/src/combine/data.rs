//! Coverage data in memory, and the union of several data files.

use std::collections::BTreeMap;
use std::fmt;

use indexmap::{IndexMap, IndexSet};

/// Whether a data file measured lines or branches. One file cannot hold both.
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
    /// `None` if the file records no executed code.
    pub(super) kind: Option<Kind>,
    pub(super) contexts: Vec<String>,
    pub(super) files: Vec<(String, Source)>,
}

/// The measurements of one source file.
#[derive(Default)]
pub(super) struct Source {
    /// The name of the coverage.py plugin that measured the file. Empty for Python's own tracer.
    pub(super) tracer: String,
    /// What ran, keyed by the index of the context. Empty for a file that never ran.
    pub(super) executed: BTreeMap<usize, Executed>,
}

impl Source {
    /// Names the tracer that measured the file. Returns `None` for a file that never ran and names
    /// no plugin, which is compatible with any tracer.
    fn tracer_name(&self) -> Option<&str> {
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
        #[expect(clippy::stable_sort_primitive, reason = "merges two sorted runs in linear time")]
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
    /// Adds `fragment`. If it conflicts with the data so far, adds nothing and returns the reason.
    pub(super) fn add(&mut self, fragment: Fragment) -> Result<(), String> {
        if let Some((ours, theirs)) = self.kind.zip(fragment.kind)
            && ours != theirs
        {
            return Err(format!("it measured {theirs}, and the other data measured {ours}"));
        }
        for (path, source) in &fragment.files {
            let ours = self.files.get(path).and_then(Source::tracer_name);
            if let Some((ours, theirs)) = ours.zip(source.tracer_name())
                && ours != theirs
            {
                let reason =
                    format!("it measured {path} with {theirs}, and other data with {ours}");
                return Err(reason);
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
