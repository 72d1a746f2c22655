//! The key `coverage`, at the top level and in a platform.

use schemars::JsonSchema;
use serde::Deserialize;

use super::schema::{choice, switch};
use super::shapes::List;
use super::{Scope, Value};
use crate::base::values::CoverageReport;

/// What is measured and reported. A bare `true` or `false` only turns that on or off.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(rename = "Coverage")]
pub(crate) struct CoverageKeys {
    #[serde(skip)]
    switch: Option<Value>,
    /// Folders or importable names, in place of coverage.py's `[run] source`.
    pub(crate) source: Option<List<Value>>,
    /// In place of coverage.py's `[run] branch`.
    #[schemars(transform = switch)]
    pub(crate) branch: Option<Value>,
    /// Patterns, in place of coverage.py's `[report] include`.
    pub(crate) include: Option<List<Value>>,
    /// Patterns, in place of coverage.py's `[report] omit`.
    pub(crate) omit: Option<List<Value>>,
    /// The reports to make. Default: `text`, `json` and `xml`.
    #[schemars(transform = choice::<CoverageReport>)]
    pub(crate) reports: Option<List<Value>>,
    /// In place of coverage.py's `fail_under`. A lower total over all suites fails the run.
    pub(crate) fail_under: Option<Value>,
}

impl CoverageKeys {
    pub(super) fn switched(text: Value) -> Self {
        Self { switch: Some(text), ..Self::default() }
    }
}

/// The levels that have the key, from the least specific. A key with no value gives `None`.
pub(crate) struct CoverageLevels<'a>(Vec<Option<&'a CoverageKeys>>);

impl Scope {
    pub(crate) fn coverage(&self) -> CoverageLevels<'_> {
        let levels = self.tops.iter().filter_map(|top| top.coverage.as_ref());
        CoverageLevels(levels.map(Option::as_deref).collect())
    }
}

impl<'a> CoverageLevels<'a> {
    pub(crate) fn is_present(&self) -> bool {
        !self.0.is_empty()
    }

    /// The `true` or `false` of the most specific level. Returns `None` if that level has a map or no
    /// value, both of which mean `true`.
    pub(crate) fn switch(&self) -> Option<&'a Value> {
        (*self.0.last()?)?.switch.as_ref()
    }

    /// The most specific value of a key.
    pub(crate) fn get<T>(&self, key: impl Fn(&CoverageKeys) -> &Option<T>) -> Option<&'a T> {
        self.0.iter().rev().flatten().find_map(|&keys| key(keys).as_ref())
    }
}
