//! Works out the variables that several levels define, in terms of each other.
//!
//! The maps are merged before they are expanded. So if the top level has `A: $B` and a suite sets
//! `B`, then `A` gets the suite's `B`. The exceptions are a variable's own name, and a name that its
//! own map defines later: those mean the value from before that map.

use std::collections::HashMap;

use gpu_test_env::Error;
use indexmap::IndexMap;

use super::keys::Variables;
use super::{Resolver, Value};
use crate::base::error::{Failure, Result};

/// The longest chain of variables that are each defined in terms of the next.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy)]
enum Source<'a> {
    File(&'a Value),
    Literal(&'a str),
}

#[derive(Clone, Copy)]
struct Definition<'a> {
    name: &'a str,
    layer: usize,
    source: Source<'a>,
}

/// Definitions, from the least specific to the most.
#[derive(Default)]
pub(crate) struct EnvMaps<'a> {
    definitions: Vec<Definition<'a>>,
    by_name: IndexMap<&'a str, Vec<usize>>,
    count: usize,
}

impl<'a> EnvMaps<'a> {
    pub(crate) fn add_map(&mut self, map: Option<&'a Variables>) {
        // The parser puts what `<<` brings in after the map's own entries. If it stands before any of them, it
        // goes beneath them, as a less specific level does.
        let entries: Vec<_> = map.into_iter().flatten().collect();
        let place = |value: &Value| (value.referenced.line(), value.referenced.column());
        for part in entries.chunk_by(|one, next| place(one.1) <= place(next.1)).rev() {
            self.add(part.iter().map(|&(name, value)| (name, Source::File(value))));
        }
    }

    pub(crate) fn add_literals(&mut self, variables: impl Iterator<Item = &'a (String, String)>) {
        self.add(variables.map(|(name, value)| (name, Source::Literal(value))));
    }

    fn add(&mut self, layer: impl Iterator<Item = (&'a String, Source<'a>)>) {
        for (name, source) in layer {
            self.by_name.entry(name).or_default().push(self.definitions.len());
            self.definitions.push(Definition { name, layer: self.count, source });
        }
        self.count += 1;
    }

    /// Drops the definitions of `names` that have been added so far.
    pub(crate) fn forget(&mut self, names: &[&str]) {
        self.by_name.retain(|name, _| !names.contains(name));
    }

    /// Ignores the file's definitions of `name`, so that `--env-json` wins.
    pub(crate) fn ignore_in_file(&mut self, name: &str) {
        if let Some(indices) = self.by_name.get_mut(name) {
            indices.retain(|&index| matches!(self.definitions[index].source, Source::Literal(_)));
        }
    }

    /// The value of each name, on top of the resolver's environment.
    pub(crate) fn resolve(&self, resolver: Resolver<'_>) -> Result<Vec<(String, String)>> {
        let mut expansion =
            Expansion { layers: self, resolver, known: HashMap::new(), waiting: Vec::new() };
        let mut variables = Vec::new();
        for (&name, indices) in &self.by_name {
            if let Some(&last) = indices.last() {
                variables.extend(expansion.value(last)?.map(|value| (name.to_owned(), value)));
            }
        }
        Ok(variables)
    }

    /// The index of the definition that `$name` refers to, when the definition at `user` uses it.
    fn meant(&self, name: &str, user: usize) -> Option<usize> {
        let own = self.definitions[user];
        let is_visible = |&index: &usize| {
            index < user || (name != own.name && self.definitions[index].layer > own.layer)
        };
        self.by_name.get(name)?.iter().copied().rfind(is_visible)
    }
}

/// The state of one call of [`EnvMaps::resolve`].
struct Expansion<'a> {
    layers: &'a EnvMaps<'a>,
    resolver: Resolver<'a>,
    /// The values of the definitions that have been expanded, by index.
    known: HashMap<usize, Option<String>>,
    /// The definitions that are being expanded, each waiting for the next.
    waiting: Vec<usize>,
}

impl Expansion<'_> {
    /// Returns `None` before set-up if a variable that the definition uses is unset.
    fn value(&mut self, index: usize) -> Result<Option<String>> {
        let Definition { name, source, .. } = self.layers.definitions[index];
        let value = match (source, self.known.get(&index)) {
            (Source::Literal(text), _) => return Ok(Some(text.into())),
            (_, Some(known)) => return Ok(known.clone()),
            (Source::File(value), None) => value,
        };
        let resolver = self.resolver;
        if self.waiting.contains(&index) || self.waiting.len() > MAX_DEPTH {
            let cycle = resolver.error(value, format!("`{name}` is defined in terms of itself"));
            return Err(cycle.with_hint("it uses a variable that another level makes from it"));
        }

        self.waiting.push(index);
        let mut failure = None;
        let mut look_up = |used: &str| match self.layers.meant(used, index) {
            Some(_) if failure.is_some() => None,
            Some(meant) => self.value(meant).map_err(|error| failure = Some(error)).ok()?,
            None => resolver.variables.get(used),
        };
        let text = resolver.expand(value, &value.value, &mut look_up);
        self.waiting.pop();
        let text = failure.map_or(text, Err)?;
        check_variable(name, text.as_deref().unwrap_or_default(), &resolver.place(value))?;
        self.known.insert(index, text.clone());
        Ok(text)
    }
}

/// Fails if no process could be given this variable. `place` says where it was defined.
pub(crate) fn check_variable(name: &str, value: &str, place: &str) -> Result<()> {
    gpu_test_env::check_variable(name, value).map_err(|error| {
        let failure = Failure::usage(format!("{place}: {error}"));
        match error {
            Error::Name(_) => failure.with_hint("use letters, digits and `_`, with no digit first"),
            _ => failure,
        }
    })
}
