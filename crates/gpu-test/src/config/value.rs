//! A value of the file as it was written, and how it is read once the variables are known.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use gpu_test_env::{Environment, Error};
use serde::Deserialize;
use serde_saphyr::{Location, Spanned};

use super::shown;
use crate::base::error::{Failure, Result};
use crate::base::values;

/// What `$CUDA_HOME` expands to on a machine with no toolkit, where the variable is not exported.
pub(crate) const DEFAULT_CUDA_HOME: &str = "/usr/local/cuda";

/// A scalar with its line and column. Numbers and booleans are kept as text too, so that `1.10`
/// keeps its spelling and `$RETRIES` can stand where a number is expected.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Value(pub(super) Spanned<String>);

impl Deref for Value {
    type Target = Spanned<String>;

    fn deref(&self) -> &Spanned<String> {
        &self.0
    }
}

/// `path:line:column`, for an error.
pub(super) fn place(path: &Path, location: Option<&Location>) -> String {
    match location.filter(|at| at.line() > 0) {
        Some(at) => format!("{}:{}:{}", path.display(), at.line(), at.column()),
        None => path.display().to_string(),
    }
}

/// Whether a value that is read now has to be complete.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// Set-up may still provide a variable or a folder, so a value that needs a missing one reads
    /// as `None`.
    BeforeSetup,
    /// A missing variable or folder is an error.
    Final,
}

/// Expands and parses values. Each error names the line and column of the value.
///
/// The methods take an `Option`, so that the value of a key can be passed whether or not the key is
/// in the file.
#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a> {
    pub(crate) path: &'a Path,
    pub(crate) variables: &'a Environment,
    /// The same variables with [placeholders](super::shown).
    pub(crate) shown: &'a Environment,
    pub(crate) phase: Phase,
}

impl Resolver<'_> {
    /// Reads values with placeholders, for a log or a report.
    pub(crate) fn concealing(self) -> Self {
        Self { variables: self.shown, ..self }
    }

    /// The value as a log may show it.
    pub(crate) fn shown_text(&self, value: Option<&Value>) -> Result<Option<String>> {
        Ok(self.concealing().text(value)?.as_deref().map(shown::for_people))
    }

    /// For a key that is used before set-up, and so cannot wait for a variable that set-up exports.
    pub(crate) fn strict(self) -> Self {
        Self { phase: Phase::Final, ..self }
    }

    /// Where `value` stands in the file, as `path:line:column`.
    pub(crate) fn place(&self, value: &Value) -> String {
        place(self.path, Some(&value.referenced))
    }

    /// A mistake in `value`.
    pub(crate) fn error(&self, value: &Value, problem: impl Into<String>) -> Failure {
        Failure::usage(problem).prefixed(self.place(value))
    }

    /// The value with its variables expanded.
    pub(crate) fn text(&self, value: Option<&Value>) -> Result<Option<String>> {
        let Some(value) = value else { return Ok(None) };
        self.expand(value, &value.value, &mut |name| self.variables.get(name))
    }

    /// As [`Self::text`], and a leading `~/` stands for the home folder.
    pub(crate) fn file_name(&self, value: Option<&Value>) -> Result<Option<String>> {
        let Some(value) = value else { return Ok(None) };
        let at_home = value.value.strip_prefix("~/").map(|rest| format!("$HOME/{rest}"));
        let text = at_home.as_ref().unwrap_or(&value.value);
        self.expand(value, text, &mut |name| self.variables.get(name))
    }

    /// [`Self::file_name`] for each item of a list.
    pub(crate) fn file_names(&self, list: &[Value]) -> Result<Vec<String>> {
        list.iter().filter_map(|value| self.file_name(Some(value)).transpose()).collect()
    }

    /// Splits into shell words and then expands, so that a variable with a space stays one word.
    pub(crate) fn words(&self, value: Option<&Value>) -> Result<Vec<String>> {
        let Some(value) = value else { return Ok(Vec::new()) };
        let words = values::words(&value.value).map_err(|problem| self.error(value, problem))?;
        let expand = |word: &String| self.expand(value, word, &mut |name| self.variables.get(name));
        words.iter().map(expand).filter_map(Result::transpose).collect()
    }

    /// Expands and then parses. The parser's error, which says what was expected, becomes the hint.
    pub(crate) fn parse<T>(
        &self,
        value: Option<&Value>,
        parser: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let Some((value, text)) = value.zip(self.text(value)?) else { return Ok(None) };
        let invalid = |hint| {
            let shown = self.shown_text(Some(value)).ok().flatten().unwrap_or_default();
            self.error(value, format!("invalid value `{shown}`")).with_hint(hint)
        };
        parser(&text).map(Some).map_err(invalid)
    }

    /// [`Self::parse`] for each item of a list.
    pub(crate) fn parse_each<T>(
        &self,
        list: &[Value],
        parser: fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        list.iter().filter_map(|value| self.parse(Some(value), parser).transpose()).collect()
    }

    /// A folder that exists, as an absolute path.
    pub(crate) fn folder(&self, value: Option<&Value>) -> Result<Option<PathBuf>> {
        let Some((value, text)) = value.zip(self.file_name(value)?) else { return Ok(None) };
        let found =
            dunce::canonicalize(Path::new(".").join(&text)).ok().filter(|path| path.is_dir());
        if found.is_none() && self.phase == Phase::Final {
            let missing = self.error(value, format!("there is no folder `{text}`"));
            return Err(missing.with_hint("paths start from the folder that gpu-test runs in"));
        }
        Ok(found)
    }

    /// Expands `text`, which is `value` or a part of it, looking names up with `variable`.
    pub(super) fn expand(
        &self,
        value: &Value,
        text: &str,
        variable: &mut dyn FnMut(&str) -> Option<String>,
    ) -> Result<Option<String>> {
        let mut expanded = gpu_test_env::expand(text, &mut *variable);
        // Only on a second try, so that `${CUDA_HOME:-default}` still gets its own default.
        if matches!(&expanded, Err(Error::Unset(name)) if name == "CUDA_HOME") {
            expanded = gpu_test_env::expand(text, |name| match variable(name) {
                None if name == "CUDA_HOME" => Some(DEFAULT_CUDA_HOME.into()),
                found => found,
            });
        }
        let problem = match expanded {
            Ok(text) => return Ok(Some(text)),
            Err(Error::Unset(_)) if self.phase == Phase::BeforeSetup => return Ok(None),
            Err(problem) => problem,
        };
        let hint = match &problem {
            Error::Unset(name) if name == "SITE_PACKAGES" => {
                "no Python could be asked for it; choose one with `conda`, `venv` or `python`"
            }
            _ => "`${NAME:-default}` gives a default, and `$$` is a plain `$`",
        };
        Err(self.error(value, problem.to_string()).with_hint(hint))
    }
}
