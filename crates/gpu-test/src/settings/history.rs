//! Where the history comes from: a file, the Actions cache, or a plan.

use std::path::{Path, PathBuf};

use gpu_test_env::Environment;

use crate::base::error::Result;
use crate::base::paths::with_slashes;
use crate::base::values;
use crate::cli::{HistoryFlag, RunArgs};
use crate::config::{self, FILE_NAMES, Phase, Resolver, Scope};
use crate::repository;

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

/// The name by which the history knows the configuration, unless that is the usual file at the
/// repository's root. `given` is `--config`, and `folder` leads from that root to the project.
pub(crate) fn config_name_in(given: Option<&Path>, folder: &Path) -> Option<String> {
    let name =
        given.map(|path| repository::relative(path, &repository::workspace().unwrap_or_default()));
    let name = name.as_deref().map(|name| name.trim_start_matches("./"));
    let name = name.filter(|name| !FILE_NAMES.contains(name)).unwrap_or(FILE_NAMES[0]);
    Some(with_slashes(folder.join(name))).filter(|name| name != FILE_NAMES[0])
}

/// [`config_name_in`] for a run in the current folder.
pub(super) fn config_name(args: &RunArgs) -> Option<String> {
    config_name_in(args.setup.environment.config.as_deref(), &repository::project_folder())
}
