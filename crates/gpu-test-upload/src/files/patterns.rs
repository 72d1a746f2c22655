//! The patterns of `upload-artifact` and `hashFiles`, which are not those of `paths:`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Folders, walk_error, without_dots};
use crate::Error;

/// Whether a wildcard or a folder stands for names that start with a dot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DotFiles {
    All,
    OnlyNamed,
}

#[derive(Clone, Debug)]
enum Part {
    AnyFolders,
    Name(glob::Pattern),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    No,
    /// Something inside it may match.
    Perhaps,
    Yes,
}

#[derive(Clone, Debug)]
struct Pattern {
    excludes: bool,
    /// All that comes before the first wildcard.
    root: PathBuf,
    parts: Vec<Part>,
    dot_files: DotFiles,
}

/// The last pattern that matches a file decides.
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
                lines.filter(|it| !it.is_empty() && !it.starts_with('#')).map(String::from),
            );
        }
        let list = written.iter().map(|text| Pattern::new(text, folders, dot_files));
        Ok(Self { list: list.collect::<Result<_, _>>()?, written })
    }

    pub(crate) fn all_in(folder: &Path) -> Result<Self, Error> {
        let root = super::absolute(folder)?;
        let all = Pattern { excludes: false, root, parts: Vec::new(), dot_files: DotFiles::All };
        Ok(Self { written: vec![folder.display().to_string()], list: vec![all] })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// At least one file, in the order of `hashFiles`: pattern by pattern, depth first, by name.
    /// A link to a file counts as that file. One to a folder is followed only if it is named.
    pub(crate) fn files(&self) -> Result<Vec<PathBuf>, Error> {
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for pattern in self.searches() {
            let walk = WalkDir::new(&pattern.root).sort_by_file_name().into_iter();
            for entry in walk.filter_entry(|it| pattern.fit(it.path()) != Fit::No) {
                let path = entry.map_err(walk_error)?.into_path();
                let decider = self.list.iter().rfind(|it| it.fit(&path) == Fit::Yes);
                if decider.is_some_and(|it| !it.excludes)
                    && path.is_file()
                    && seen.insert(path.clone())
                {
                    files.push(path);
                }
            }
        }
        if files.is_empty() { Err(Error::NoFiles(self.written.clone())) } else { Ok(files) }
    }

    /// The deepest folder that holds all that can match, whether or not it exists this time.
    pub(crate) fn common_folder(&self) -> PathBuf {
        let roots = self.list.iter().filter(|it| !it.excludes).map(|it| it.root.as_path());
        let folders = roots.map(|root| root.parent().filter(|_| root.is_file()).unwrap_or(root));
        let common = folders.reduce(|a, b| a.ancestors().find(|it| b.starts_with(it)).unwrap_or(a));
        common.map(PathBuf::from).unwrap_or_default()
    }

    fn searches(&self) -> impl Iterator<Item = &Pattern> {
        self.list.iter().filter(|it| !it.excludes && it.root.exists())
    }
}

impl Pattern {
    fn new(text: &str, folders: &Folders, dot_files: DotFiles) -> Result<Self, Error> {
        let (excludes, path, dot_files) = match text.strip_prefix('!') {
            Some(path) => (true, path, DotFiles::All),
            None => (false, text, dot_files),
        };
        let (mut root, rest) = folders.split(path)?;
        // pytest's `test_gemm[fp8]` ends up in the names of files.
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
                let wrong = |it: glob::PatternError| {
                    Error::invalid(text, format!("is not a pattern: {}", it.msg))
                };
                parts
                    .push(Part::Name(glob::Pattern::new(&name.replace("**", "*")).map_err(wrong)?));
            }
        }
        Ok(Self { excludes, root: without_dots(&root), parts, dot_files })
    }

    fn fit(&self, path: &Path) -> Fit {
        let Ok(rest) = path.strip_prefix(&self.root) else { return Fit::No };
        let names: Vec<_> = rest.iter().map(|name| name.to_string_lossy()).collect();
        self.fit_names(&self.parts, &names.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    fn fit_names(&self, parts: &[Part], names: &[&str]) -> Fit {
        let is_hidden = |name: &str| self.dot_files == DotFiles::OnlyNamed && name.starts_with('.');
        match (parts, names) {
            // A folder stands for what it holds.
            ([] | [Part::AnyFolders], _) if names.iter().any(|it| is_hidden(it)) => Fit::No,
            ([] | [Part::AnyFolders], _) => Fit::Yes,
            (_, []) => Fit::Perhaps,
            ([Part::AnyFolders, later @ ..], [name, deeper @ ..]) => {
                let inside = if is_hidden(name) { Fit::No } else { self.fit_names(parts, deeper) };
                inside.max(self.fit_names(later, names))
            }
            ([Part::Name(part), later @ ..], [name, deeper @ ..]) => {
                if part.matches(name) && (!is_hidden(name) || part.as_str().starts_with('.')) {
                    self.fit_names(later, deeper)
                } else {
                    Fit::No
                }
            }
        }
    }
}
