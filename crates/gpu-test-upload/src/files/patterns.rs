//! The glob patterns of `upload-artifact` and `hashFiles`. They differ from a workflow's `paths:`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Folders, absolute, real, walk_error};
use crate::error::Error;

/// Whether names that start with a dot are matched by a wildcard, or as a folder's contents.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DotFiles {
    All,
    OnlyNamed,
}

/// Which links to folders are followed: all, or those that a pattern names literally.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LinkedFolders {
    All,
    OnlyNamed,
}

#[derive(Clone, Debug)]
enum Part {
    AnyFolders,
    Name(glob::Pattern),
}

/// How a path matches a pattern.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    No,
    /// The path does not match, but something inside it may.
    Partial,
    Yes,
}

#[derive(Clone, Debug)]
struct Pattern {
    excludes: bool,
    /// The path up to the first wildcard.
    root: PathBuf,
    parts: Vec<Part>,
    dot_files: DotFiles,
}

/// A list of patterns. The last one that matches a file decides whether it is included.
#[derive(Clone, Debug)]
pub(crate) struct Patterns {
    written: Vec<String>,
    list: Vec<Pattern>,
}

impl Patterns {
    /// Each text may have several lines, as a workflow's `path: |` does.
    pub(crate) fn new(
        texts: impl IntoIterator<Item: AsRef<str>>,
        folders: &Folders,
        dot_files: DotFiles,
    ) -> Result<Self, Error> {
        let mut written = Vec::new();
        for text in texts {
            let lines = text.as_ref().lines().map(str::trim);
            written.extend(
                lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from),
            );
        }
        let list = written.iter().map(|text| Pattern::new(text, folders, dot_files));
        Ok(Self { list: list.collect::<Result<_, _>>()?, written })
    }

    pub(crate) fn all_in(folder: &Path) -> Result<Self, Error> {
        let root = absolute(folder)?;
        let all = Pattern { excludes: false, root, parts: Vec::new(), dot_files: DotFiles::All };
        Ok(Self { written: vec![folder.display().to_string()], list: vec![all] })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Lists the matching files in the order of `hashFiles`: pattern by pattern, depth first, by
    /// name. Returns [`Error::NoFiles`] if there are none.
    ///
    /// A link to a file counts as that file. One that leads nowhere, or in a loop, is left out.
    pub(crate) fn files(&self, linked: LinkedFolders) -> Result<Vec<PathBuf>, Error> {
        let mut files = Vec::new();
        let mut seen = HashSet::new();
        for pattern in self.includes().filter(|pattern| pattern.root.exists()) {
            pattern.walk(&pattern.root, linked, &mut |path| {
                let last = self.list.iter().rfind(|other| other.match_path(&path) == Match::Yes);
                let is_included = last.is_some_and(|last| !last.excludes);
                if is_included && path.is_file() && seen.insert(path.clone()) {
                    files.push(path);
                }
            })?;
        }
        if files.is_empty() { Err(Error::NoFiles(self.written.clone())) } else { Ok(files) }
    }

    /// The deepest folder that contains everything the patterns could match. Patterns whose folders
    /// do not exist count too, so that the archive's layout is the same in every run.
    pub(crate) fn common_folder(&self) -> PathBuf {
        let roots = self.includes().map(|pattern| pattern.root.as_path());
        let folders = roots.map(|root| root.parent().filter(|_| root.is_file()).unwrap_or(root));
        let common =
            folders.reduce(|a, b| a.ancestors().find(|dir| b.starts_with(dir)).unwrap_or(a));
        common.map(PathBuf::from).unwrap_or_default()
    }

    fn includes(&self) -> impl Iterator<Item = &Pattern> {
        self.list.iter().filter(|pattern| !pattern.excludes)
    }
}

impl Pattern {
    fn new(text: &str, folders: &Folders, dot_files: DotFiles) -> Result<Self, Error> {
        let (excludes, path, dot_files) = match text.strip_prefix('!') {
            Some(path) => (true, path, DotFiles::All),
            None => (false, text, dot_files),
        };
        let (mut root, rest) = folders.split(path)?;
        // An existing path is taken literally, since files are named after tests like
        // `test_gemm[fp8]`.
        let is_literal = root.join(rest).exists();
        let mut parts = Vec::new();
        for component in rest {
            let name = component.to_string_lossy();
            if parts.is_empty() && (is_literal || !name.contains(['*', '?', '['])) {
                root.push(component);
            } else if name == "**" {
                parts.push(Part::AnyFolders);
            } else if name == ".." {
                return Err(Error::invalid(text, "has `..` after a wildcard"));
            } else {
                let part = glob::Pattern::new(&name.replace("**", "*")).map_err(|why| {
                    Error::invalid(text, format!("is not a pattern: {}", why.msg))
                })?;
                parts.push(Part::Name(part));
            }
        }
        Ok(Self { excludes, root: path_clean::clean(root), parts, dot_files })
    }

    /// Visits all that may match in `folder`. Links are followed here, since walkdir would fail at one
    /// to a folder that it may not open, even if nothing in there could match.
    fn walk(
        &self,
        folder: &Path,
        linked: LinkedFolders,
        visit: &mut dyn FnMut(PathBuf),
    ) -> Result<(), Error> {
        let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| self.match_path(entry.path()) != Match::No) {
            let entry = entry.map_err(walk_error)?;
            let is_link = entry.depth() > 0 && entry.path_is_symlink();
            let path = entry.into_path();
            if linked == LinkedFolders::All && is_link && path.is_dir() && !self.is_loop(&path) {
                self.walk(&path, linked, visit)?;
            } else {
                visit(path);
            }
        }
        Ok(())
    }

    /// Whether `link` leads back to a folder that the walk has come through.
    fn is_loop(&self, link: &Path) -> bool {
        let target = real(link);
        let mut above = link.ancestors().skip(1).take_while(|it| it.starts_with(&self.root));
        above.any(|folder| real(folder) == target)
    }

    fn match_path(&self, path: &Path) -> Match {
        let Ok(rest) = path.strip_prefix(&self.root) else { return Match::No };
        let names: Vec<_> = rest.iter().map(|name| name.to_string_lossy()).collect();
        self.match_names(&self.parts, &names.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    fn match_names(&self, parts: &[Part], names: &[&str]) -> Match {
        let is_hidden = |name: &str| self.dot_files == DotFiles::OnlyNamed && name.starts_with('.');
        match (parts, names) {
            // A pattern that matches a folder also matches everything in it.
            ([] | [Part::AnyFolders], _) if names.iter().any(|name| is_hidden(name)) => Match::No,
            ([] | [Part::AnyFolders], _) => Match::Yes,
            (_, []) => Match::Partial,
            ([Part::AnyFolders, later @ ..], [name, deeper @ ..]) => {
                let inside =
                    if is_hidden(name) { Match::No } else { self.match_names(parts, deeper) };
                inside.max(self.match_names(later, names))
            }
            ([Part::Name(part), later @ ..], [name, deeper @ ..]) => {
                if part.matches(name) && (!is_hidden(name) || part.as_str().starts_with('.')) {
                    self.match_names(later, deeper)
                } else {
                    Match::No
                }
            }
        }
    }
}
