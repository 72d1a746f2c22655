//! The levels of the file that bear on one suite, or on the run as a whole.

use std::path::Path;

use anyhow::Result;
use indexmap::IndexMap;

use super::Value;
use super::keys::{Level, Step, Suite, Top};
use crate::hint;

/// Which of `pytest`, `script` and `run` a suite has.
pub(crate) enum Kind<'a> {
    Pytest(Option<&'a Value>),
    Script(&'a [Value]),
    Run(&'a str),
}

/// Each list goes from the least specific level to the most.
#[derive(Clone)]
pub(crate) struct Scope<'a> {
    pub(crate) path: &'a Path,
    /// The suite's, if there is one.
    pub(crate) name: &'a str,
    /// Such as `backend=gloo,init=file`.
    pub(crate) variant: Option<String>,
    /// The top level, and then the platform.
    pub(super) tops: Vec<&'a Top>,
    /// A suite as each of those defines it, and then its variants. The whole run has none.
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

    /// The name, with the variant if there is one.
    pub(crate) fn title(&self) -> String {
        let variant = self.variant.as_ref().map(|variant| format!(" ({variant})"));
        format!("{}{}", self.name, variant.unwrap_or_default())
    }

    /// That of the most specific level which has one.
    pub(crate) fn kind(&self) -> Result<Kind<'a>> {
        let wrong = |problem, hint| {
            hint::error(
                format!("{}: suite `{}` {problem}", self.path.display(), self.title()),
                hint,
            )
        };
        for suite in self.suites.iter().rev() {
            match (&suite.pytest, &suite.script, &suite.run) {
                (None, None, None) => {}
                (Some(args), None, None) => return Ok(Kind::Pytest(args.as_ref())),
                (None, Some(files), None) if !files.is_empty() => return Ok(Kind::Script(files)),
                (None, None, Some(command)) if !command.trim().is_empty() => {
                    return Ok(Kind::Run(command));
                }
                (None, None, _) | (None, _, None) => break,
                _ => {
                    return Err(wrong(
                        "has more than one of `pytest`, `script` and `run`",
                        "make it two suites",
                    ));
                }
            }
        }
        Err(wrong(
            "has nothing to run",
            "add a line such as `pytest: tests`, `script: test_*.py` or `run: bash test.sh`",
        ))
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
