//! Where the history comes from: a file, the Actions cache, or a plan.

use std::path::PathBuf;

use gpu_test_env::Environment;

use crate::base::error::Result;
use crate::base::paths::with_slashes;
use crate::base::values;
use crate::cli::HistoryFlag;
use crate::config::FILE_NAMES;
use crate::config::{self, Phase, Resolver, Scope};
use crate::repository;
use std::path::Path;

#[derive(Debug, PartialEq)]
pub(crate) enum HistoryLocation {
    Nowhere,
    File(PathBuf),
    /// The GitHub Actions cache, if this job has one.
    ActionsCache,
}

impl HistoryLocation {
    /// The key expands with the inherited variables alone, so that `run`, `plan` and `merge` agree.
    pub(crate) fn resolve(flag: &HistoryFlag, config: &Scope) -> Result<Self> {
        if let Some(path) = &flag.file {
            return Ok(Self::File(path.clone()));
        }
        let variables = &Environment::inherited();
        let shown = &config::shown::conceal_all(variables);
        let file = Resolver { path: &config.path, variables, shown, phase: Phase::Final };
        let text = file.file_name(config.get_top(|keys| &keys.history))?;
        let text = text.filter(|text| !text.is_empty()).unwrap_or_else(|| "true".into());
        Ok(match values::boolean(&text) {
            Ok(true) => Self::ActionsCache,
            Ok(false) => Self::Nowhere,
            Err(_) => Self::File(text.into()),
        })
    }
}

/// The plan that a job belongs to. It names the history that all of its jobs must use.
pub(crate) enum PlanSource {
    File(PathBuf),
    /// The plan's own text, from the Action's input `plan`.
    Input(String),
}

impl PlanSource {
    /// `--plan` outranks the Action's input.
    pub(crate) fn new(flag: Option<&PathBuf>, input: Option<&String>) -> Option<Self> {
        flag.cloned().map(Self::File).or_else(|| input.cloned().map(Self::Input))
    }
}

/// The name by which the history knows the file that `--config` gives, unless that is the usual one.
pub(crate) fn config_name(given: Option<&Path>) -> Option<String> {
    let name = repository::relative(given?, &repository::workspace().ok()?);
    let name = with_slashes(name.trim_start_matches("./"));
    Some(name).filter(|name| !FILE_NAMES.contains(&name.as_str()))
}
