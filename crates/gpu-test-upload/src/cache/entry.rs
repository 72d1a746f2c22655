//! What identifies a cache entry.

use std::fs::File;
use std::path::PathBuf;

use ring::digest::{Context, SHA256, digest};

use super::archive::FORMAT;
use crate::files::{self, DotFiles, Patterns};
use crate::{Error, Folders};

const LONGEST_KEY: usize = 512;

/// Some files and folders, and the key that they are kept under.
#[derive(Clone, Debug)]
pub struct Entry {
    key: String,
    pub(super) prefix: String,
    pub(super) written: Vec<String>,
    pub(super) paths: Vec<PathBuf>,
    /// Where the paths led before any archive could put a link in their way.
    pub(super) targets: Vec<PathBuf>,
}

impl Entry {
    /// The key is `prefix` followed by `suffix`. Where that is missing, the newest entry with the
    /// same prefix and the same paths, as they are written, is restored. Paths are not patterns.
    pub fn new(
        prefix: &str,
        suffix: &str,
        paths: impl IntoIterator<Item: Into<String>>,
        folders: &Folders,
    ) -> Result<Self, Error> {
        let key = format!("{prefix}{suffix}");
        let is_wrong = |c: char| c == ',' || c.is_control();
        if prefix.is_empty() || key.encode_utf16().count() > LONGEST_KEY || key.contains(is_wrong) {
            let problem = format!(
                "cannot be a key: use 1 to {LONGEST_KEY} characters on one line, and no comma"
            );
            return Err(Error::invalid(&key, problem));
        }
        let written: Vec<String> = paths.into_iter().map(Into::into).collect();
        let is_pattern = |it: &&String| it.contains(['*', '?', '\n']) || it.starts_with('!');
        if let Some(pattern) = written.iter().find(is_pattern) {
            return Err(Error::invalid(
                pattern,
                "is not one file or folder, as a cache's path must be",
            ));
        }
        let paths = written.iter().map(|it| folders.locate(it)).collect::<Result<Vec<_>, _>>()?;
        let targets = paths.iter().map(|path| files::real(path)).collect();
        Ok(Self { key, prefix: prefix.into(), written, paths, targets })
    }

    /// The whole key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The service matches only entries of the same version. With the prefix in it, `cuda-` does
    /// not fall back on `cuda-nightly-`.
    pub(super) fn version(&self) -> String {
        let identity = format!("{FORMAT}\n{}\n{}", self.prefix, self.written.join("\n"));
        files::hex(digest(&SHA256, identity.as_bytes()))
    }
}

/// What a workflow's `hashFiles` gives for these patterns, except that files outside the workspace
/// count too. With no patterns it is empty; if they match nothing, it is [`Error::NoFiles`].
pub fn hash_files(
    patterns: impl IntoIterator<Item: AsRef<str>>,
    folders: &Folders,
) -> Result<String, Error> {
    let patterns = Patterns::new(patterns, folders, DotFiles::All)?;
    if patterns.is_empty() {
        return Ok(String::new());
    }
    let mut hash = Context::new(&SHA256);
    for path in patterns.files()? {
        let one = File::open(&path).and_then(|file| files::sha256(&file));
        hash.update(one.map_err(Error::at(&path))?.as_ref());
    }
    Ok(files::hex(hash.finish()))
}
