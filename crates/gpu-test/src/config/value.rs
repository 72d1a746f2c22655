//! A value of the file as it was written, and what it comes to once variables are known.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use serde_saphyr::{Location, Spanned};

use super::expand::{self, expand};
use crate::hint;

/// Numbers and booleans are kept as text too, so that they keep their spelling and can be expanded.
pub(crate) type Value = Spanned<String>;

pub(super) fn place(path: &Path, location: Option<&Location>) -> String {
    match location.filter(|at| at.line() > 0) {
        Some(at) => format!("{}:{}:{}", path.display(), at.line(), at.column()),
        None => path.display().to_string(),
    }
}

/// Expands and reads values, naming the place of any that is wrong.
#[derive(Clone)]
pub(crate) struct Resolver<'a> {
    path: &'a Path,
    variables: BTreeMap<String, String>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(path: &'a Path, variables: BTreeMap<String, String>) -> Self {
        Self { path, variables }
    }

    pub(crate) fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    pub(crate) fn place(&self, value: &Value) -> String {
        place(self.path, Some(&value.referenced))
    }

    /// Sets each variable in turn, so that a later one can use an earlier one. Returns them all.
    pub(crate) fn set(&mut self, env: &IndexMap<String, Value>) -> Result<Vec<(String, String)>> {
        let mut added = Vec::new();
        for (name, value) in env {
            if !expand::is_name(name) {
                let problem = format!("{}: `{name}` cannot name a variable", self.place(value));
                return Err(hint::error(
                    problem,
                    "use letters, digits and `_`, with no digit first",
                ));
            }
            let text = self.text(value)?;
            self.variables.insert(name.clone(), text.clone());
            added.push((name.clone(), text));
        }
        Ok(added)
    }

    pub(crate) fn text(&self, value: &Value) -> Result<String> {
        self.expand(value, &value.value)
    }

    /// Splits before it expands, so that a variable with a space in it stays one word.
    pub(crate) fn words(&self, value: &Value) -> Result<Vec<String>> {
        let words = shell_words::split(&value.value);
        let words = words.map_err(|error| anyhow!("{}: {error}", self.place(value)))?;
        words.iter().map(|word| self.expand(value, word)).collect()
    }

    pub(crate) fn read<T>(
        &self,
        value: Option<&Value>,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let Some(value) = value else { return Ok(None) };
        let text = self.text(value)?;
        let wrong =
            |hint| hint::error(format!("{}: invalid value `{text}`", self.place(value)), hint);
        parse(&text).map(Some).map_err(wrong)
    }

    fn expand(&self, value: &Value, text: &str) -> Result<String> {
        expand(text, &self.variables).map_err(|problem| {
            let hint = "`${NAME:-default}` gives a default, and `$$` is a plain `$`";
            hint::error(format!("{}: {problem}", self.place(value)), hint)
        })
    }
}
