//! Finding the last of many patterns that matches a path, without trying each in turn.

use std::collections::BTreeMap;

use regex_automata::meta::Regex;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input};

use super::{Error, pattern};

/// The patterns, compiled into one automaton for each shape of pattern: whether it starts with a
/// wildcard, and whether it has several `**`.
///
/// A single automaton, as in `regex::RegexSet`, would need a state for every combination of top
/// folder, inner folders and file ending, and would spend most of its time building states.
#[derive(Clone, Debug)]
pub(super) struct Matcher(Vec<Group>);

#[derive(Clone, Debug)]
struct Group {
    /// Reports the first expression that matches, so the expressions are in reverse order.
    automaton: Regex,
    /// The index of each expression's pattern in the filter's whole list.
    indices: Vec<usize>,
}

impl Matcher {
    pub(super) fn new(patterns: &[String]) -> Result<Self, Error> {
        let mut shapes = BTreeMap::<_, Vec<_>>::new();
        for (index, text) in patterns.iter().enumerate() {
            let expression = pattern::translate(text)
                .map_err(|problem| Error::Pattern { pattern: text.clone(), problem })?;
            let shape =
                (pattern::without_negation(text).starts_with('*'), text.matches("**").count() > 1);
            shapes.entry(shape).or_default().push((index, expression));
        }
        shapes.into_values().map(Group::new).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn last_matching(&self, path: &str) -> Option<usize> {
        let input = Input::new(path).anchored(Anchored::Yes);
        let index = |group: &Group| {
            Some(group.indices[group.automaton.search_half(&input)?.pattern().as_usize()])
        };
        self.0.iter().filter_map(index).max()
    }
}

impl Group {
    fn new(members: Vec<(usize, String)>) -> Result<Self, Error> {
        let (indices, expressions): (_, Vec<_>) = members.into_iter().rev().unzip();
        // Every search is anchored, so looking for literals first would only cost time.
        let automaton = Regex::builder()
            .configure(Regex::config().auto_prefilter(false).utf8_empty(false))
            .syntax(syntax::Config::new().utf8(false))
            .build_many(&expressions)
            .map_err(|_| Error::TooLarge)?;
        Ok(Self { automaton, indices })
    }
}
