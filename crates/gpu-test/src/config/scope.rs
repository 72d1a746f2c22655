//! The levels of the file that apply to one suite, or to the run as a whole.

use std::path::Path;
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};

use super::Value;
use super::keys::{Level, Step, Suite, Top};
use crate::base::error::{Failure, Result};
use crate::base::words::{suggest, suite_title};

pub(crate) fn unknown_suite(name: &str, known: &[&str]) -> Failure {
    Failure::usage(format!("there is no suite `{name}`")).with_hint(suggest(name, "suites", known))
}

/// The one of `pytest`, `script` and `run` that a suite has, with its value.
pub(crate) enum WorkKey<'a> {
    Pytest(Option<&'a Value>),
    Script(&'a [Value]),
    Run(&'a str),
}

/// A stack of levels: the top level, the platform, the suite as each of those defines it, and then
/// one value of each variant axis. A later level is more specific, and overrides the earlier ones.
#[derive(Clone)]
pub(crate) struct Scope {
    /// The file's path, which is empty if there is no file.
    pub(crate) path: Rc<Path>,
    pub(super) text: Rc<str>,
    /// The suite's name, which is empty in the scope of the whole run.
    pub(crate) name: String,
    /// Such as `backend=gloo,init=file`.
    pub(crate) variant: Option<String>,
    /// The top level, and then the platform.
    pub(super) tops: Vec<Rc<Top>>,
    /// The levels of the suite and of its variant. The scope of the whole run has none.
    pub(super) suites: Vec<Rc<Suite>>,
}

impl Scope {
    /// All suites in the order that they run: the top level's, then those that the platform adds.
    pub(crate) fn suite_names(&self) -> Vec<&str> {
        let names = self.tops.iter().flat_map(|top| top.suites.keys());
        names.map(String::as_str).collect::<IndexSet<_>>().into_iter().collect()
    }

    /// The scope of the suite `name`, without any of its variants.
    pub(crate) fn suite(&self, name: &str) -> Result<Self> {
        let definitions = self.tops.iter().filter_map(|top| top.suites.get(name));
        let suites: Vec<_> = definitions.cloned().collect();
        if suites.is_empty() {
            return Err(unknown_suite(name, &self.suite_names()));
        }
        Ok(Self { name: name.into(), suites, ..self.clone() })
    }

    /// The levels that all suites share: the top level and the platform.
    pub(crate) fn shared_levels(&self) -> impl DoubleEndedIterator<Item = Level<'_>> {
        self.tops.iter().map(|top| top.level())
    }

    pub(crate) fn suite_levels(&self) -> impl DoubleEndedIterator<Item = Level<'_>> {
        self.suites.iter().map(|suite| suite.level())
    }

    pub(crate) fn levels(&self) -> impl DoubleEndedIterator<Item = Level<'_>> {
        self.shared_levels().chain(self.suite_levels())
    }

    /// The most specific value of a key that any level may set.
    pub(crate) fn get<'a, T>(&'a self, key: impl Fn(Level<'a>) -> Option<&'a T>) -> Option<&'a T> {
        self.levels().rev().find_map(key)
    }

    /// The number of the most specific level that sets a key, counted from the top level.
    pub(crate) fn level_of<'a, T: 'a>(
        &'a self,
        key: impl Fn(Level<'a>) -> Option<&'a T>,
    ) -> Option<usize> {
        self.levels().enumerate().filter_map(|(number, level)| key(level).map(|_| number)).last()
    }

    /// The most specific value of a key that only the top level and a platform may set.
    pub(crate) fn get_top<T>(&self, key: impl Fn(&Top) -> &Option<T>) -> Option<&T> {
        self.tops.iter().rev().find_map(|top| key(top).as_ref())
    }

    /// The most specific value of a key that only a suite and a variant may set.
    pub(crate) fn get_own<T>(&self, key: impl Fn(&Suite) -> &Option<T>) -> Option<&T> {
        self.suites.iter().rev().find_map(|suite| key(suite).as_ref())
    }

    /// Whether the suite or its variant sets a key that any level may set.
    pub(crate) fn sets_itself<'a, T: 'a>(
        &'a self,
        key: impl Fn(Level<'a>) -> Option<&'a T>,
    ) -> bool {
        self.suite_levels().any(|level| key(level).is_some())
    }

    /// Whether `word` stands anywhere in the file.
    pub(crate) fn mentions(&self, word: &str) -> bool {
        self.text.contains(word)
    }

    /// The suite's name with its variant, as reports print it.
    pub(crate) fn title(&self) -> String {
        suite_title(&self.name, self.variant.as_deref())
    }

    /// What the suite runs, from the most specific level that says.
    pub(crate) fn work(&self) -> Result<WorkKey<'_>> {
        let wrong = |problem: &str, hint: &str| {
            let problem = format!("{}: suite `{}` {problem}", self.path.display(), self.title());
            Err(Failure::usage(problem).with_hint(hint))
        };
        for suite in self.suites.iter().rev() {
            match (&suite.pytest, &suite.script, &suite.run) {
                (None, None, None) => {}
                (Some(args), None, None) => return Ok(WorkKey::Pytest(args.as_ref())),
                (None, Some(files), None) if !files.is_empty() => {
                    return Ok(WorkKey::Script(files));
                }
                (None, None, Some(run)) if !run.trim().is_empty() => return Ok(WorkKey::Run(run)),
                (None, None, _) | (None, _, None) => break,
                _ => {
                    let problem = "has more than one of `pytest`, `script` and `run`";
                    return wrong(problem, "make it two suites");
                }
            }
        }
        let hint = "add a line such as `pytest: tests`, `script: test_*.py` or `run: bash test.sh`";
        wrong("has nothing to run", hint)
    }

    /// The `prepend` maps of all levels, merged. For each variable, the most specific list counts.
    pub(crate) fn prepend(&self) -> IndexMap<&str, &[Value]> {
        let entries = self.levels().filter_map(|level| level.prepend).flatten();
        entries.map(|(name, list)| (name.as_str(), &**list)).collect()
    }

    /// A suite's own set-up steps. For the whole run, the steps that come before all suites.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        let shared_levels = if self.suites.is_empty() { 0 } else { self.tops.len() };
        let lists = self.levels().skip(shared_levels).filter_map(|level| level.setup);
        lists.flat_map(|list| list.iter().map(|step| &**step))
    }
}
