//! The project on this machine: its folders, its commit, and the files that have changed.

pub(crate) mod changes;
mod comparison;
mod links;
mod sources;
mod tree;

use std::path::{Path, PathBuf};

use gpu_test_git::Git;

pub(crate) use self::comparison::Push;
pub(crate) use self::links::Links;
pub(crate) use self::sources::Sources;
pub(crate) use self::tree::Tree;
use crate::base::error::{Fault, OrFail, Result};
use crate::host;

/// The folder that gpu-test runs in, with links resolved. Tests know it as `$WORKSPACE`.
pub(crate) fn workspace() -> Result<PathBuf> {
    dunce::canonicalize(".").or_fail_with(Fault::Infrastructure, "cannot find the current folder")
}

/// The root of the repository that `workspace` is in, or `workspace` itself if it is in none.
pub(crate) fn root(workspace: &Path) -> &Path {
    let checkout =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|path| dunce::canonicalize(path).ok());
    let is_root =
        |folder: &&Path| folder.join(".git").exists() || checkout.as_deref() == Some(folder);
    workspace.ancestors().find(is_root).unwrap_or(workspace)
}

/// The [`root`] of the current folder. Paths that were measured on another machine are mapped to it.
pub(crate) fn current_root() -> PathBuf {
    root(&workspace().unwrap_or_default()).into()
}

/// The path from the repository's root to the current folder, which is empty at the root.
pub(crate) fn project_folder() -> PathBuf {
    let workspace = workspace().unwrap_or_default();
    relative(&workspace, root(&workspace)).into()
}

/// `path` as seen from `folder`, or the whole path if it is outside that folder.
pub(crate) fn relative(path: &Path, folder: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into()
}

/// Names `path` from the repository's root, as git's lists of changes do. A link gets two names:
/// its own and its target's. A path outside the repository gets none.
pub(crate) fn names_from_root(path: &Path) -> Vec<PathBuf> {
    let workspace = workspace().unwrap_or_default();
    let path = workspace.join(path);
    let unfollowed = || Some(dunce::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    let absolute = [unfollowed(), dunce::canonicalize(&path).ok()].into_iter().flatten();
    absolute.filter_map(|path| Some(path.strip_prefix(root(&workspace)).ok()?.into())).collect()
}

/// Git in the current folder. It trusts a CI job's workspace, which in a container belongs to
/// another user.
pub(crate) fn git() -> Git {
    match host::job().and_then(|job| job.workspace.as_ref()) {
        Some(workspace) => Git::new(".").trust(workspace),
        None => Git::new("."),
    }
}

/// The files that git tracks, named from the repository's root. Without git the list is empty.
pub(crate) async fn tracked_files() -> Vec<String> {
    let listed = git().text(["ls-files", "-z", "--full-name", "--", ":/"]).await;
    listed.unwrap_or_default().split_terminator('\0').map(String::from).collect()
}

/// The files at or below `paths` that git tracks, in submodules too. They are absolute, like `paths`.
pub(crate) async fn tracked_files_below(paths: &[PathBuf]) -> Vec<PathBuf> {
    list_below(paths, &["ls-files", "--full-name", "--recurse-submodules"]).await
}

/// One of the [`tracked_files_below`] that differs from the last commit's, or a submodule that has one.
pub(crate) async fn edited_file_below(paths: &[PathBuf]) -> Option<String> {
    let command = [
        "-c",
        "diff.relative=false",
        "diff",
        "--name-only",
        "--ignore-submodules=untracked",
        "HEAD",
    ];
    Some(relative(list_below(paths, &command).await.first()?, &current_root()))
}

/// Those of the paths that a git command lists which lie at, below or above one of `paths`.
async fn list_below(paths: &[PathBuf], command: &[&str]) -> Vec<PathBuf> {
    let overlap = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
    let root = current_root();
    let resolved = paths.iter().filter_map(|path| dunce::canonicalize(path).ok());
    let paths: Vec<_> = resolved.filter(|path| overlap(path, &root)).collect();
    if paths.is_empty() {
        return Vec::new();
    }
    let listed = git().text([command, &["-z", "--", ":/"]].concat()).await.unwrap_or_default();
    let files = listed.split_terminator('\0').map(|name| root.join(name));
    files.filter(|file| paths.iter().any(|path| overlap(file, path))).collect()
}

/// The commit that is checked out, or else the one that the CI host names.
pub(crate) async fn commit() -> Option<String> {
    head().await.or_else(|| host::job()?.commit.clone())
}

/// The commit that is checked out.
pub(crate) async fn head() -> Option<String> {
    git().text(["rev-parse", "--verify", "HEAD"]).await.ok()
}

/// Whether `commit` is in the clone, and merges `parent` with something else.
pub(crate) async fn is_merge_of(commit: &str, parent: &str) -> bool {
    // The object lists its parents even in a shallow clone.
    let object = git().text(["cat-file", "commit", "--", commit]).await.unwrap_or_default();
    let header = object.lines().take_while(|line| !line.is_empty());
    let parents: Vec<_> = header.filter_map(|line| line.strip_prefix("parent ")).collect();
    parents.len() > 1 && parents.contains(&parent)
}
