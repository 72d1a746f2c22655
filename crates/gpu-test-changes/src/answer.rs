//! What changed, or why that is not known.

use std::error::Error;

/// The answer to a [`Query`](crate::Query).
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::exhaustive_enums, reason = "there is no third thing to do about an answer")]
pub enum Changes {
    /// The whole list.
    Known(List),
    /// Why there is no list that can be trusted. Anything may have changed.
    Unknown(String),
}

/// Every file that changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct List {
    /// In the order of their paths.
    pub files: Vec<File>,
    /// Words that can follow "compared with", such as `the merge base with main (9f2c41d07a)`.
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
    /// From the repository's root, with `/` between folders. Bytes that are not UTF-8 are `�`.
    pub path: String,
    /// What happened to it.
    pub status: Status,
}

/// What happened to a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It is new.
    Added,
    /// Its contents, its mode or its kind changed.
    Modified,
    /// It is gone.
    Deleted,
    /// It was moved from this path, and perhaps edited.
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
    /// The path that it had, if it was renamed.
    pub fn former_path(&self) -> Option<&str> {
        match &self.status {
            Status::Renamed(from) => Some(from),
            _ => None,
        }
    }

    /// Its path, then its former path if it has one.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.path.as_str()).chain(self.former_path())
    }
}

/// Why one source has no list.
#[derive(Debug)]
pub(crate) struct Doubt(pub(crate) String);

impl Doubt {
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

    /// A branch that has been merged, or is the base itself, differs from it in nothing. That says
    /// nothing about what the push or the pull request changed.
    pub(crate) fn merged_into(base: &str) -> Self {
        Self(format!("the commit is already part of {base}"))
    }

    pub(crate) fn within(self, context: &str) -> Self {
        Self(format!("{context}: {}", self.0))
    }
}

impl From<gpu_test_git::Error> for Doubt {
    fn from(error: gpu_test_git::Error) -> Self {
        Self::of(&error)
    }
}
