//! The artifacts of the current GitHub Actions run, through the service of `upload-artifact@v4`.

mod archive;
mod service;

use std::path::{Path, PathBuf};

use self::archive::FORBIDDEN;
pub use self::service::{Artifact, Artifacts};
use crate::error::Error;
use crate::files::{DotFiles, Folders, LinkedFolders, Patterns};

/// What to put in an artifact.
#[derive(Clone, Debug)]
pub struct Upload {
    name: String,
    contents: Contents,
    /// How many days to keep the artifact. The repository's setting is the default and the limit.
    pub retention_days: Option<u32>,
}

#[derive(Clone, Debug)]
enum Contents {
    Matching(Patterns, LinkedFolders),
    /// The paths of the files start at the folder.
    Listed {
        folder: PathBuf,
        files: Vec<PathBuf>,
    },
}

impl Upload {
    /// Selects the files that match `patterns`, which may use `*`, `?`, `[…]`, `**`, and a leading
    /// `!` to exclude. A folder includes its contents, and links are followed. A name that starts with
    /// a dot matches only if the pattern spells that dot. Paths in the archive start at the deepest
    /// folder that all patterns share.
    pub fn new(
        name: &str,
        patterns: impl IntoIterator<Item: AsRef<str>>,
        folders: &Folders,
    ) -> Result<Self, Error> {
        let patterns = Patterns::new(patterns, folders, DotFiles::OnlyNamed)?;
        Self::of(name, Contents::Matching(patterns, LinkedFolders::All))
    }

    /// Selects everything in a folder, dot files included.
    pub fn of_folder(name: &str, folder: &Path) -> Result<Self, Error> {
        Self::of(name, Contents::Matching(Patterns::all_in(folder)?, LinkedFolders::OnlyNamed))
    }

    /// Selects just these files, by their paths from `folder`.
    #[doc(hidden)]
    pub fn of_files(name: &str, folder: &Path, files: Vec<PathBuf>) -> Result<Self, Error> {
        Self::of(name, Contents::Listed { folder: folder.into(), files })
    }

    fn of(name: &str, contents: Contents) -> Result<Self, Error> {
        if name.trim().is_empty() || name.contains(FORBIDDEN) {
            let problem = r#"cannot name an artifact: use one line with none of " : < > | * ? \ /"#;
            return Err(Error::invalid(name, problem));
        }
        Ok(Self { name: name.into(), contents, retention_days: None })
    }
}

/// An artifact that has been stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Uploaded {
    /// The artifact's name.
    pub name: String,
    /// The number of files in the artifact.
    pub files: usize,
    /// The archive's size in bytes.
    pub size: u64,
    /// The new names of the files in whose names a forbidden character was percent-encoded.
    pub renamed: Vec<String>,
}
