//! The local side: which files go into an archive, and how they come out of one.

mod patterns;
mod staging;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
pub(crate) mod system;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ring::digest::{Context, Digest, SHA256};

pub(crate) use self::patterns::{DotFiles, LinkedFolders, Patterns};
pub(crate) use self::staging::Staging;
use crate::error::Error;

pub(crate) fn sha256(mut file: &File) -> io::Result<Digest> {
    let mut hash = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finish()),
            count => hash.update(&buffer[..count]),
        }
    }
}

/// Where relative paths start, and what `~` stands for.
#[derive(Clone, Debug)]
pub struct Folders {
    current: PathBuf,
    home: Option<PathBuf>,
}

impl Folders {
    /// Relative paths start at `current`. Without a `home`, a path that starts with `~` is an error.
    pub fn new(current: impl Into<PathBuf>, home: Option<PathBuf>) -> Self {
        Self { current: current.into(), home }
    }

    /// The folder that `text` starts from, and the rest of it.
    fn split<'a>(&self, text: &'a str) -> Result<(PathBuf, &'a Path), Error> {
        if text.is_empty() {
            return Err(Error::invalid(text, "is not a path"));
        }
        let (start, rest) = match (Path::new(text).strip_prefix("~"), &self.home) {
            (Ok(rest), Some(home)) => (home, rest),
            (Ok(_), None) => return Err(Error::invalid(text, "needs a home folder; set HOME")),
            (Err(_), _) => (&self.current, Path::new(text)),
        };
        Ok((absolute(start)?, rest))
    }

    pub(crate) fn locate(&self, text: &str) -> Result<PathBuf, Error> {
        self.split(text).map(|(start, rest)| path_clean::clean(start.join(rest)))
    }
}

pub(crate) fn absolute(path: &Path) -> Result<PathBuf, Error> {
    std::path::absolute(path).map(path_clean::clean).map_err(Error::at(path))
}

/// Resolves the links in an absolute path. The part that does not exist is kept as it is.
pub(crate) fn real(path: &Path) -> PathBuf {
    match (dunce::canonicalize(path), path.parent().zip(path.file_name())) {
        (Ok(found), _) => found,
        (Err(_), Some((parent, name))) => real(parent).join(name),
        (Err(_), None) => path.into(),
    }
}

pub(crate) fn walk_error(error: walkdir::Error) -> Error {
    let path = error.path().map(PathBuf::from).unwrap_or_default();
    Error::File(path, error.into_io_error().unwrap_or_else(|| io::Error::other("links in a loop")))
}
