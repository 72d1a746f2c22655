//! The repository that a project is in.

use std::path::{Path, PathBuf};

use gpu_test_git::Git;

use super::skim;
use crate::base::error::{Failure, Result};

pub(super) struct Repository {
    /// The project's folder from the repository's root, name by name.
    folders: Vec<String>,
    pub(super) default_branch: String,
    pub(super) has_submodules: bool,
    pub(super) has_lfs: bool,
}

impl Repository {
    pub(super) async fn read(here: &Path) -> Result<Self> {
        let root = crate::repository::root(here);
        let names =
            here.iter().skip(root.iter().count()).map(|name| name.to_str().map(String::from));
        let folders = names.collect::<Option<_>>().ok_or_else(|| {
            Failure::usage(format!(
                "a workflow cannot name the folder {}, which is not UTF-8",
                here.display()
            ))
        })?;
        Ok(Self {
            folders,
            default_branch: default_branch(&Git::new(root)).await.unwrap_or("main".into()),
            has_submodules: skim(root.join(".gitmodules")).contains("[submodule"),
            has_lfs: skim(root.join(".gitattributes")).contains("filter=lfs"),
        })
    }

    /// Returns `None` for a project at the repository's root.
    pub(super) fn subfolder(&self) -> Option<String> {
        Some(self.folders.join("/")).filter(|path| !path.is_empty())
    }

    /// The workflow's path from the current folder. Each project of a repository gets its own file.
    pub(super) fn workflow_file(&self) -> PathBuf {
        let words = self.folders.iter().flat_map(|name| name.split(|c: char| !c.is_alphanumeric()));
        let words: Vec<_> =
            ["gpu-test"].into_iter().chain(words.filter(|word| !word.is_empty())).collect();
        let root = "../".repeat(self.folders.len());
        format!("{root}.github/workflows/{}.yml", words.join("-")).into()
    }

    pub(super) fn findings(&self) -> Vec<String> {
        let mut findings = Vec::from_iter(
            self.subfolder().map(|folder| format!("the project is in {folder} of its repository")),
        );
        if self.has_submodules {
            findings.push("submodules".into());
        }
        if self.has_lfs {
            findings.push("files in Git LFS".into());
        }
        findings.push(format!("the default branch is taken to be {}", self.default_branch));
        findings
    }
}

/// The default branch of `origin`, or else `main` or `master`, or else the current branch.
async fn default_branch(git: &Git) -> Option<String> {
    let target = async |name: &str, prefix: &str| {
        Some(git.text(["symbolic-ref", name]).await.ok()?.strip_prefix(prefix)?.to_owned())
    };
    if let Some(name) = target("refs/remotes/origin/HEAD", "refs/remotes/origin/").await {
        return Some(name);
    }
    for name in ["main", "master"] {
        if git.run(["show-ref", "--quiet", name]).await.is_ok() {
            return Some(name.into());
        }
    }
    target("HEAD", "refs/heads/").await
}
