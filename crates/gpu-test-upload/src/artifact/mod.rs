//! The artifacts of the current GitHub Actions run, through the service of `upload-artifact@v4`.

mod archive;
mod service;

use std::path::Path;

pub use self::service::{Artifact, Artifacts};
use crate::files::{DotFiles, Patterns};
use crate::{Error, Folders};

/// What GitHub forbids in the name of an artifact, or of a file or a folder in one.
const FORBIDDEN: [char; 11] = ['"', ':', '<', '>', '|', '*', '?', '\\', '/', '\r', '\n'];

/// What to put in an artifact.
#[derive(Clone, Debug)]
pub struct Upload {
    name: String,
    patterns: Patterns,
    /// How long to keep it. The repository's setting is both the default and the limit.
    pub retention_days: Option<u32>,
}

impl Upload {
    /// The files that match `patterns`: `*`, `?`, `[…]`, `**`, and `!` to take files away. A folder
    /// stands for what it holds. A name that starts with a dot matches only where the pattern has
    /// that dot. The archive starts at the deepest folder that all patterns share.
    pub fn new(
        name: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        folders: &Folders,
    ) -> Result<Self, Error> {
        Self::of(name, Patterns::new(patterns, folders, DotFiles::OnlyNamed)?)
    }

    /// Everything in a folder, dot files included.
    pub fn of_folder(name: &str, folder: &Path) -> Result<Self, Error> {
        Self::of(name, Patterns::all_in(folder)?)
    }

    fn of(name: &str, patterns: Patterns) -> Result<Self, Error> {
        if name.trim().is_empty() || name.contains(FORBIDDEN) {
            let problem = r#"cannot name an artifact: use one line with none of " : < > | * ? \ /"#;
            return Err(Error::invalid(name, problem));
        }
        Ok(Self { name: name.into(), patterns, retention_days: None })
    }
}

/// An artifact that has been stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Uploaded {
    /// Its name.
    pub name: String,
    /// How many files it holds.
    pub files: usize,
    /// The archive's size in bytes.
    pub size: u64,
    /// The members in whose names a forbidden character is percent-encoded, as they are now named.
    pub renamed: Vec<String>,
}
