//! Works out the variables that several levels define, in terms of each other.
//!
//! The maps merge first, so a value follows whatever a more specific level makes of a name that it
//! uses. Its own name, and one that its own map defines later, mean what they did before that map.

use std::collections::HashMap;

use anyhow::Result;
use gpu_test_env::{Error, check_variable};
use indexmap::IndexMap;

use super::keys::Variables;
use super::{Resolver, Value};
use crate::hint;

/// How many variables may wait for each other.
const DEEPEST: usize = 100;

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
pub(crate) struct Layers<'a> {
    definitions: Vec<Definition<'a>>,
    by_name: IndexMap<&'a str, Vec<usize>>,
    count: usize,
}

impl<'a> Layers<'a> {
    pub(crate) fn add_map(&mut self, map: Option<&'a Variables>) {
        self.add(map.into_iter().flatten().map(|(name, value)| (name, Source::File(value))));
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

    /// Takes a name out of the file's hands, leaving it the value that it has beneath the layers.
    pub(crate) fn leave(&mut self, name: &str) {
        if let Some(indices) = self.by_name.get_mut(name) {
            indices.retain(|&index| matches!(self.definitions[index].source, Source::Literal(_)));
        }
    }

    /// The value of each name, on top of the resolver's environment.
    pub(crate) fn resolve(&self, resolver: Resolver<'_>) -> Result<Vec<(String, String)>> {
        let mut work = Work { layers: self, resolver, known: HashMap::new(), waiting: Vec::new() };
        let mut variables = Vec::new();
        for (&name, indices) in &self.by_name {
            if let Some(&last) = indices.last() {
                variables.extend(work.value(last)?.map(|value| (name.to_owned(), value)));
            }
        }
        Ok(variables)
    }

    /// The definition that `name` means in the one at `user`.
    fn meant(&self, name: &str, user: usize) -> Option<usize> {
        let own = self.definitions[user];
        let is_visible = |&index: &usize| {
            index < user || (name != own.name && self.definitions[index].layer > own.layer)
        };
        self.by_name.get(name)?.iter().copied().rfind(is_visible)
    }
}

struct Work<'a> {
    layers: &'a Layers<'a>,
    resolver: Resolver<'a>,
    known: HashMap<usize, Option<String>>,
    waiting: Vec<usize>,
}

impl Work<'_> {
    /// There is none only in a draft.
    fn value(&mut self, index: usize) -> Result<Option<String>> {
        let Definition { name, source, .. } = self.layers.definitions[index];
        let value = match (source, self.known.get(&index)) {
            (Source::Literal(text), _) => return Ok(Some(text.into())),
            (_, Some(known)) => return Ok(known.clone()),
            (Source::File(value), None) => value,
        };
        let resolver = self.resolver;
        if self.waiting.contains(&index) || self.waiting.len() > DEEPEST {
            let problem =
                format!("{}: `{name}` is defined in terms of itself", resolver.place(value));
            return Err(hint::error(
                problem,
                "it uses a variable that another level makes from it",
            ));
        }

        self.waiting.push(index);
        let mut failure = None;
        let text = resolver.expand(value, &value.value, &mut |used| match self
            .layers
            .meant(used, index)
        {
            Some(_) if failure.is_some() => None,
            Some(meant) => self.value(meant).map_err(|error| failure = Some(error)).ok()?,
            None => resolver.environment.get(used),
        });
        self.waiting.pop();
        let text = failure.map_or(text, Err)?;
        check(name, text.as_deref().unwrap_or_default(), &resolver.place(value))?;
        self.known.insert(index, text.clone());
        Ok(text)
    }
}

pub(crate) fn check(name: &str, value: &str, place: &str) -> Result<()> {
    check_variable(name, value).map_err(|error| match error {
        Error::Name(_) => hint::error(
            format!("{place}: {error}"),
            "use letters, digits and `_`, with no digit first",
        ),
        _ => anyhow::anyhow!("{place}: {error}"),
    })
}
