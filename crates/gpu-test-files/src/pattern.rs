//! Expands a pattern of files as a shell does.
//!
//! The glob crate's own walk passes over a name that is not UTF-8, or panics at it.

use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern, PatternError};
use walkdir::{DirEntry, WalkDir};

/// The files that match, sorted by name, as seen from `folder`. A link that leads nowhere counts as a
/// file, so that it fails and is not passed over.
pub fn matching(pattern: &str, folder: &Path) -> Result<Vec<PathBuf>, PatternError> {
    let is_file = |path: &Path| path.is_file() || (path.is_symlink() && !path.exists());
    // A file's own name may have a character that a pattern gives a meaning to, such as `[`.
    if is_file(&folder.join(pattern)) {
        return Ok(vec![pattern.into()]);
    }
    let mut found = vec![folder.to_path_buf()];
    for part in Path::new(pattern) {
        let name = part.to_string_lossy();
        found = if name == "**" {
            found.iter().flat_map(|folder| folders_from(folder)).collect()
        } else if name.contains(['*', '?', '[']) {
            let pattern = Pattern::new(&name)?;
            found.iter().flat_map(|folder| entries_matching(&pattern, folder)).collect()
        } else {
            found.iter().map(|folder| folder.join(part)).collect()
        };
    }
    found.retain(|path| is_file(path));
    found.sort();
    Ok(found.iter().map(|path| path.strip_prefix(folder).unwrap_or(path).into()).collect())
}

/// `folder` itself, and each folder below it that is not hidden.
fn folders_from(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_wanted = |entry: &DirEntry| {
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        entry.file_type().is_dir() && (entry.depth() == 0 || !is_hidden)
    };
    let walk = WalkDir::new(folder).follow_links(true).into_iter();
    walk.filter_entry(is_wanted).flatten().map(DirEntry::into_path)
}

fn entries_matching(pattern: &Pattern, folder: &Path) -> Vec<PathBuf> {
    let as_a_shell = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let matching = entries
        .filter(|entry| pattern.matches_with(&entry.file_name().to_string_lossy(), as_a_shell));
    matching.map(|entry| entry.path()).collect()
}
