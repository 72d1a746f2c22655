//! The key `coverage`, at the top level and in a platform.

use schemars::JsonSchema;
use serde::Deserialize;

use super::schema::{choice, switch};
use super::shapes::List;
use super::{Resolver, Scope, Value};
use crate::base::error::Result;
use crate::base::values::{self, CoverageReport};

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

impl Scope {
    /// Whether the most specific level that has `coverage` turns it on. A map or an empty key does.
    pub(crate) fn is_coverage_on(&self, file: Resolver<'_>) -> Result<bool> {
        let Some(keys) = self.get_top(|top| &top.coverage) else { return Ok(false) };
        let switch = keys.as_ref().and_then(|keys| keys.switch.as_ref());
        Ok(file.parse(switch, values::boolean)?.unwrap_or(true))
    }

    /// The most specific value of a key under `coverage`.
    pub(crate) fn coverage<T>(&self, key: impl Fn(&CoverageKeys) -> &Option<T>) -> Option<&T> {
        self.tops.iter().rev().find_map(|top| key(top.coverage.as_ref()?.as_ref()?).as_ref())
    }
}
