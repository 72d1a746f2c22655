//! Lists what an interpreter has installed.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use super::query::{self, Question};
use super::{Error, Findings, Requirements, Version};

/// What an interpreter can import, found without importing any of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Installed {
    /// The versions of `python`, `torch` and `cuda`.
    pub versions: Vec<Version>,
    /// The version of each distribution.
    pub packages: BTreeMap<String, String>,
    /// For each distribution, a digest of where it came from and of its Python files.
    pub origins: BTreeMap<String, String>,
    /// A digest of the Python files on its path that belong neither to it nor to the project.
    pub loose_code: String,
}

impl Installed {
    /// Asks the interpreter whose command `python` makes. `root` is the project's folder.
    pub async fn list(root: &Path, python: impl Fn() -> Command) -> Result<Self, Error> {
        let required = Requirements::default();
        let root = root.to_string_lossy().into();
        let questions = [Question::MainVersions, Question::Installed { root }];
        let mut replies = query::ask(&questions, python, required.timeout).await?;
        let Findings { versions, .. } = Findings::of(&required, &questions, &replies);
        let answer = replies.remove(1).map_err(Error::Unusable)?;
        let query::Answer { packages, origins, loose_code, error, .. } = answer;
        error.map_or(Ok(Self { versions, packages, origins, loose_code }), |it| {
            Err(Error::Unusable(it))
        })
    }
}
