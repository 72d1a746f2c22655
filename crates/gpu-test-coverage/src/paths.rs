//! Paths of source files, which may have been recorded on another operating system.

use std::path::{Component, Path, PathBuf};

/// The extensions of archives that Python can import from.
const ARCHIVES: [&str; 5] = ["zip", "whl", "egg", "pex", "par"];

/// Whether `path` exists, or leads into an archive that exists.
pub(crate) fn exists(path: &Path) -> bool {
    let is_archive = |path: &Path| {
        path.extension().is_some_and(|extension| ARCHIVES.iter().any(|name| extension == *name))
            && path.is_file()
    };
    path.exists() || path.ancestors().any(is_archive)
}

pub(crate) fn with_slashes(path: &str) -> String {
    path.replace('\\', "/")
}

/// Whether `path`, spelled with slashes, is absolute on Unix or on Windows.
pub(crate) fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || has_drive(path)
}

pub(crate) fn has_drive(path: &str) -> bool {
    path.get(1..3) == Some(":/")
}

/// Resolves the links in an absolute path. The part that does not exist is kept, less any `..`.
pub(crate) fn real(path: &Path) -> PathBuf {
    dunce::canonicalize(path).unwrap_or_else(|_| {
        let mut components = path.components();
        match components.next_back() {
            Some(Component::Normal(name)) => real(components.as_path()).join(name),
            Some(Component::ParentDir) => {
                let mut folder = real(components.as_path());
                folder.pop();
                folder
            }
            _ => path.into(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_inside_an_archive_exists_if_the_archive_does() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.whl"), "").unwrap();
        std::fs::write(folder.path().join("a.txt"), "").unwrap();
        let found = ["a.whl/m.py", "b.whl/m.py", "a.txt/m.py"];
        assert_eq!(found.map(|path| exists(&folder.path().join(path))), [true, false, false]);
    }

    #[cfg(unix)]
    #[test]
    fn links_are_resolved_even_if_the_end_of_the_path_is_missing() {
        let folder = tempfile::tempdir().unwrap();
        let root = dunce::canonicalize(folder.path()).unwrap();
        std::fs::create_dir(root.join("src")).unwrap();
        std::os::unix::fs::symlink("src", root.join("link")).unwrap();
        assert_eq!(real(&root.join("link/gone/../a.py")), root.join("src/a.py"));
    }
}
