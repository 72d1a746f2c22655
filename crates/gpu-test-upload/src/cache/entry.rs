//! What identifies a cache entry.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use ring::digest::{Context, SHA256, digest};

use super::archive::FORMAT;
use crate::error::Error;
use crate::files::{self, DotFiles, Folders, LinkedFolders, Patterns};

const MAX_KEY_LENGTH: usize = 512;

/// Some files and folders, and the key that they are kept under.
#[derive(Clone, Debug)]
pub struct Entry {
    key: String,
    prefix: String,
    is_exact: bool,
    /// The paths as the user wrote them. `paths` holds their absolute forms.
    pub(super) written: Vec<String>,
    pub(super) paths: Vec<PathBuf>,
    /// `paths` with links resolved. This is done before unpacking, so that a link in the archive
    /// cannot redirect them.
    pub(super) targets: Vec<PathBuf>,
    /// The files below `targets` that are neither saved nor restored.
    pub(super) excluded: Arc<HashSet<PathBuf>>,
}

impl Entry {
    /// Creates an entry whose key is `prefix` followed by `suffix`. If the cache lacks that key,
    /// the newest entry with the same prefix and the same `paths` (compared as written) is
    /// restored. The paths are literal, not patterns.
    pub fn new(
        prefix: &str,
        suffix: &str,
        paths: impl IntoIterator<Item: Into<String>>,
        folders: &Folders,
    ) -> Result<Self, Error> {
        let key = format!("{prefix}{suffix}");
        let is_too_long = key.encode_utf16().count() > MAX_KEY_LENGTH;
        if prefix.is_empty() || is_too_long || key.contains(|c: char| c == ',' || c.is_control()) {
            let problem = format!(
                "cannot be a key: use 1 to {MAX_KEY_LENGTH} characters on one line, and no comma"
            );
            return Err(Error::invalid(&key, problem));
        }
        let written: Vec<String> = paths.into_iter().map(Into::into).collect();
        let is_pattern = |path: &&String| path.contains(['*', '?', '\n']) || path.starts_with('!');
        if let Some(pattern) = written.iter().find(is_pattern) {
            let problem = "is not one file or folder, as a cache's path must be";
            return Err(Error::invalid(pattern, problem));
        }
        let paths =
            written.iter().map(|path| folders.locate(path)).collect::<Result<Vec<_>, _>>()?;
        let targets = paths.iter().map(|path| files::real(path)).collect();
        Ok(Self {
            key,
            prefix: prefix.into(),
            is_exact: false,
            written,
            paths,
            targets,
            excluded: Arc::default(),
        })
    }

    /// Restores no other key. The service tries both the key and the prefix among the entries of the job's
    /// own ref first, so with a prefix any of those wins over this very key on the default branch.
    #[doc(hidden)]
    #[must_use]
    pub fn exactly(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Neither saves nor restores these files. Their paths are absolute, with no link in their folders.
    #[doc(hidden)]
    #[must_use]
    pub fn without(self, files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self { excluded: Arc::new(files.into_iter().collect()), ..self }
    }

    /// The entry's paths, made absolute.
    #[doc(hidden)]
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// What to search for after the key.
    pub(super) fn restore_keys(&self) -> Vec<&str> {
        if self.is_exact { Vec::new() } else { vec![&self.prefix] }
    }

    /// The whole key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The service restores only entries of the same version. The prefix is part of the version, so
    /// that the prefix `cuda-` does not match an entry saved under `cuda-nightly-`.
    pub(super) fn version(&self) -> String {
        let identity = format!("{FORMAT}\n{}\n{}", self.prefix, self.written.join("\n"));
        hex::encode(digest(&SHA256, identity.as_bytes()))
    }
}

/// Computes what a workflow's `hashFiles` gives for these patterns, except that files outside the
/// workspace count too.
///
/// Returns an empty string if there are no patterns, and [`Error::NoFiles`] if they match nothing.
pub fn hash_files(
    patterns: impl IntoIterator<Item: AsRef<str>>,
    folders: &Folders,
) -> Result<String, Error> {
    let patterns = Patterns::new(patterns, folders, DotFiles::All)?;
    if patterns.is_empty() {
        return Ok(String::new());
    }
    let mut hash = Context::new(&SHA256);
    for path in patterns.files(LinkedFolders::OnlyNamed)? {
        let one = File::open(&path).and_then(|file| files::sha256(&file));
        hash.update(one.map_err(Error::at(&path))?.as_ref());
    }
    Ok(hex::encode(hash.finish()))
}
