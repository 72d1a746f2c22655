//! Whether a filter selects any path below a submodule. The submodule's files are not at hand, so
//! this searches all the paths that there could be, by walking the filter's automaton.

use std::collections::{HashSet, VecDeque};

use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

use super::pattern;

/// The automaton for these rules cannot be built, or has too many states to search.
pub(super) struct Undecided;

/// One automaton for all rules of a filter. Of the rules that match a path, the last decides.
pub(super) struct Search<'a> {
    /// The text of each rule, and whether it selects paths or takes them away.
    rules: Vec<(&'a str, bool)>,
    automaton: DFA,
    cache: Cache,
}

impl<'a> Search<'a> {
    pub(super) fn new(patterns: &'a [String], regex: Option<&'a str>) -> Result<Self, Undecided> {
        let mut rules = Vec::new();
        let mut expressions = Vec::new();
        // The regular expression comes first, since any pattern that matches outranks it.
        if let Some(regex) = regex {
            // Under `(?x)` the expression may end in a comment, which only a line break closes.
            let end = if regex.starts_with("(?x)") { "\n" } else { "" };
            rules.push((regex, true));
            expressions.push(format!("(?s-u:.*)(?:{regex}{end})(?s-u:.*)$"));
        }
        for text in patterns {
            rules.push((text, !text.starts_with('!')));
            expressions.push(pattern::translate(text).map_err(|_| Undecided)?);
        }
        // Clearing a full cache would make the states that the search holds invalid.
        let config = DFA::config().match_kind(MatchKind::All).minimum_cache_clear_count(Some(0));
        let automaton = DFA::builder()
            .configure(config)
            .syntax(syntax::Config::new().utf8(false))
            .thompson(thompson::Config::new().utf8(false))
            .build_many(&expressions)
            .map_err(|_| Undecided)?;
        Ok(Self { rules, cache: automaton.create_cache(), automaton })
    }

    /// A rule that selects some path below `submodule`. A rule that selects the submodule's own path
    /// stands for all of them, so that a later `!` pattern can still take them away.
    pub(super) fn rule_below(&mut self, submodule: &str) -> Result<Option<&'a str>, Undecided> {
        let input = Input::new("").anchored(Anchored::Yes);
        let start = self.automaton.start_state_forward(&mut self.cache, &input);
        let mut state = start.map_err(|_| Undecided)?;
        for byte in submodule.bytes() {
            state = self.step(state, byte)?;
        }
        let own_rule = self.last_rule(state)?.filter(|&index| self.rules[index].1);

        // Each state is paired with whether its path ends in `/`, and so still lacks a name.
        let first = (self.step(state, b'/')?, true);
        let mut seen = HashSet::from([first]);
        let mut queue = VecDeque::from([first]);
        while let Some((state, lacks_name)) = queue.pop_front() {
            if !lacks_name
                && let Some(index) = self.last_rule(state)?.max(own_rule)
                && let (rule, true) = self.rules[index]
            {
                return Ok(Some(rule));
            }
            for byte in (1..=u8::MAX).filter(|&byte| byte != b'/' || !lacks_name) {
                let next = (self.step(state, byte)?, byte == b'/');
                if seen.insert(next) {
                    queue.push_back(next);
                }
            }
        }
        Ok(None)
    }

    fn step(&mut self, state: LazyStateID, byte: u8) -> Result<LazyStateID, Undecided> {
        self.automaton.next_state(&mut self.cache, state, byte).map_err(|_| Undecided)
    }

    /// The index of the last rule that matches a path which ends in `state`.
    fn last_rule(&mut self, state: LazyStateID) -> Result<Option<usize>, Undecided> {
        let end = self.automaton.next_eoi_state(&mut self.cache, state).map_err(|_| Undecided)?;
        if !end.is_match() {
            return Ok(None);
        }
        let rule = |nth| self.automaton.match_pattern(&self.cache, end, nth).as_usize();
        Ok((0..self.automaton.match_len(&self.cache, end)).map(rule).max())
    }
}
