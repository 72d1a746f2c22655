//! Symbolic links give a file more names, and git lists a changed file under only one of them.

use std::fs;
use std::path::{Path, PathBuf};

/// How many links one name may lead through. There has to be a limit, since a link may lead to a folder
/// above it. A link to a link counts as one.
const MOST_STEPS: usize = 2;

/// Both paths start at the repository's root.
struct Link {
    path: PathBuf,
    target: PathBuf,
}

/// The links that lead from one place in the repository to another.
pub(crate) struct Links(Vec<Link>);

impl Links {
    /// Finds none without a checkout.
    pub(crate) async fn find() -> Self {
        let root = super::current_root();
        let paths = super::tracked_files().await.into_iter().map(PathBuf::from);
        let links = paths.filter_map(|path| Some(Link { target: target_of(&path, &root)?, path }));
        Self(links.collect())
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.0.iter().any(|link| link.path == Path::new(path))
    }

    /// The other names of `path`. A folder, such as a submodule, also has those of the links into it.
    pub(crate) fn other_names(&self, path: &Path) -> Vec<PathBuf> {
        let mut names = Vec::new();
        let mut latest = vec![path.to_owned()];
        for _ in 0..MOST_STEPS {
            let through_links = |name| self.0.iter().filter_map(move |link| link.name_for(name));
            latest = latest.iter().map(PathBuf::as_path).flat_map(through_links).collect();
            names.extend_from_slice(&latest);
        }
        names
    }
}

impl Link {
    fn name_for(&self, path: &Path) -> Option<PathBuf> {
        match path.strip_prefix(&self.target) {
            Ok(rest) => Some(self.path.iter().chain(rest).collect()),
            Err(_) => self.target.starts_with(path).then(|| self.path.clone()),
        }
    }
}

/// The target may have been deleted, so only the part of its path that exists is resolved.
fn target_of(link: &Path, root: &Path) -> Option<PathBuf> {
    let link = root.join(link);
    let target = link.parent()?.join(fs::read_link(&link).ok()?);
    let resolved = target.ancestors().find_map(|folder| {
        Some(dunce::canonicalize(folder).ok()?.join(target.strip_prefix(folder).ok()?))
    })?;
    Some(resolved.strip_prefix(root).ok()?.into())
}
