//! What changed, or why that is not known.

use std::error::Error;

/// The answer to a [`Query`](crate::Query).
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::exhaustive_enums, reason = "there is no third thing to do about an answer")]
pub enum Changes {
    /// The complete list of changed files.
    Known(List),
    /// The changes could not be found out, for this reason. Assume that anything may have changed.
    Unknown(String),
}

/// Every file that changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct List {
    /// The files, sorted by path.
    pub files: Vec<File>,
    /// A description of the base, phrased to follow "compared with": for example, `the merge base
    /// with main (9f2c41d07a)`.
    pub compared_with: String,
}

impl List {
    pub(crate) fn new(mut files: Vec<File>, compared_with: String) -> Self {
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Self { files, compared_with }
    }
}

/// A file, a symbolic link or a submodule that changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// The path from the repository's root, with `/` between folders. Invalid UTF-8 becomes `�`.
    pub path: String,
    /// What happened to the file.
    pub status: Status,
    /// Whether this is a submodule, or was one before. Every path below it then counts as changed.
    pub is_submodule: bool,
    /// Whether git tracks this as a symbolic link, or did before. GitHub's API does not tell.
    pub is_link: bool,
}

/// What happened to a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The file is new.
    Added,
    /// The file's contents, mode or type changed.
    Modified,
    /// The file was removed.
    Deleted,
    /// The file was moved from this path, and may have been edited too.
    Renamed(String),
}

impl Status {
    /// `added`, `modified`, `deleted` or `renamed`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
            Self::Renamed(_) => "renamed",
        }
    }
}

impl File {
    /// The file's old path, if it was renamed.
    pub fn former_path(&self) -> Option<&str> {
        match &self.status {
            Status::Renamed(from) => Some(from),
            _ => None,
        }
    }

    /// The file's path, and then its old path if it was renamed.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.path.as_str()).chain(self.former_path())
    }
}

/// Why git or GitHub could not list the changes. It becomes the text of [`Changes::Unknown`].
#[derive(Debug)]
pub(crate) struct Unknown(pub(crate) String);

impl Unknown {
    /// An error and its causes, on one line.
    pub(crate) fn of(error: &(dyn Error + 'static)) -> Self {
        let mut parts: Vec<String> = Vec::new();
        for cause in std::iter::successors(Some(error), |&error| error.source()) {
            let text = cause.to_string().lines().collect::<Vec<_>>().join(": ");
            if !parts.last().is_some_and(|last| last.contains(&text)) {
                parts.push(text);
            }
        }
        Self(parts.join(": "))
    }

    /// The head is already merged into `base`, or is `base`. The diff is then empty, which says
    /// nothing about what the push or the pull request changed.
    pub(crate) fn merged_into(base: &str) -> Self {
        Self(format!("the commit is already part of {base}"))
    }

    pub(crate) fn within(self, context: &str) -> Self {
        Self(format!("{context}: {}", self.0))
    }
}

impl From<gpu_test_git::Error> for Unknown {
    fn from(error: gpu_test_git::Error) -> Self {
        Self::of(&error)
    }
}
