//! The project's files as they are now: the commit's, and whatever differs from those.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail};
use futures_util::future::{join, join3};
use gpu_test_git::Git;
use walkdir::WalkDir;

use crate::base::paths::{OWN_FILES, is_python, with_slashes};
use crate::base::{background, digest, os};
use crate::host;

/// More changed files than this are described together.
const MAX_NAMED: usize = 100;
/// Outside a repository, a folder with more files than this is not described.
const MAX_WITHOUT_GIT: usize = 20_000;
/// Past these limits, a file counts by its size and its time, and is not read.
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: u64 = 32 << 20;
const MAX_FILES_READ: usize = 5_000;
/// A folder with one of these holds a cache or packages, and is no part of the project.
const FOREIGN_MARKS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"];

#[derive(Clone)]
pub(crate) struct Tree {
    /// Whether the files are those of the commit. Untracked files do not count in CI, where earlier
    /// steps leave theirs in the workspace.
    pub(crate) is_clean: bool,
    /// A digest of each thing that is named in words, or else why there is none.
    pub(crate) parts: Result<BTreeMap<String, String>, String>,
    /// The project's files that git neither tracks nor ignores. Outside a repository, that is all of them.
    pub(crate) untracked: Vec<PathBuf>,
    /// The tracked files that differ from the commit's.
    pub(crate) edited: Vec<PathBuf>,
}

/// What git knows of a repository and of those within it.
#[derive(Default)]
struct Changes {
    trees: BTreeMap<String, String>,
    tracked: Vec<PathBuf>,
    untracked: Vec<PathBuf>,
}

impl Tree {
    /// `own` are the files and folders that gpu-test writes or reads results in.
    pub(crate) async fn read(own: &[&Path]) -> Self {
        let root = super::current_root();
        let streams = ["/dev/stdout", "/dev/stderr"].map(Path::new);
        let names = own.iter().copied().chain(streams).flat_map(super::names_from_root);
        let own: Vec<_> =
            names.filter(|it| it.file_name().is_some()).map(|it| root.join(it)).collect();

        let mut changes = Changes::default();
        let git = super::git();
        let (added, ignored) =
            join(changes.add(&git, &root, &root), git.lookup(["check-ignore", "."])).await;
        // The project may lie in a folder that another repository ignores.
        let has_git = added.is_ok() && !matches!(ignored, Ok(Some(_)));
        let unlisted =
            if added.is_ok() { super::workspace().unwrap_or_default() } else { root.clone() };
        let describing = background::run(move || {
            let Changes { trees, mut tracked, mut untracked } = changes;
            let mut folders = ForeignFolders { root: &root, known: BTreeMap::new() };
            if !has_git {
                untracked.extend(walk(&unlisted, &mut folders)?);
            }
            let is_own = |path: &PathBuf| own.iter().any(|own| path.starts_with(own));
            tracked.retain(|path| !is_own(path));
            untracked.retain(|path| !is_own(path) && !folders.has_file(path));
            let is_clean =
                has_git && tracked.is_empty() && (untracked.is_empty() || host::job().is_some());
            let mut parts = describe(&[tracked.as_slice(), &untracked].concat(), &root);
            parts.extend(trees);
            anyhow::Ok(Self { is_clean, parts: Ok(parts), untracked, edited: tracked })
        });
        let unknown = |error: anyhow::Error| Self {
            is_clean: false,
            parts: Err(format!("{error:#}")),
            untracked: Vec::new(),
            edited: Vec::new(),
        };
        describing.await.map_err(Into::into).flatten().unwrap_or_else(unknown)
    }
}

impl Changes {
    /// Adds the repository in `folder`.
    async fn add(&mut self, git: &Git, folder: &Path, root: &Path) -> Result<()> {
        let git = git.at(folder).env("GIT_OPTIONAL_LOCKS", "0");
        let options =
            "--porcelain=v2 -z --no-renames --untracked-files=all --ignore-submodules=none";
        let status = git.run(["status"].into_iter().chain(options.split(' ')));
        let tree = git.lookup(["rev-parse", "-q", "--verify", "HEAD^{tree}"]);
        let (status, tree, index) = join3(status, tree, git.run(["ls-files", "-vz"])).await;
        let status = status?;
        let name = match with_slashes(super::relative(folder, root)) {
            name if name.is_empty() => "the committed files".into(),
            name => format!("the commit of {name}"),
        };
        self.trees.insert(name, tree?.unwrap_or_default());

        for entry in status.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()) {
            let entry = String::from_utf8_lossy(entry);
            let fields_before = match entry.as_bytes()[0] {
                b'?' => 1,
                b'1' => 8,
                b'u' => 10,
                _ => continue,
            };
            let path = folder.join(entry.splitn(fields_before + 1, ' ').last().unwrap_or_default());
            if path.join(".git").exists() && !path.is_symlink() {
                Box::pin(self.add(&git, &path, root)).await?;
            }
            // The second kind is a submodule that only has untracked files.
            let is_untracked = fields_before == 1 || entry.starts_with("1 .M S..U");
            if is_untracked { &mut self.untracked } else { &mut self.tracked }.push(path);
        }
        // git does not look at the files that are marked `skip-worktree` or `assume-unchanged`.
        let index = index?;
        let unseen =
            index.split(|&byte| byte == 0).filter(|it| matches!(it, [b'S' | b'a'..=b'z', ..]));
        let unseen = unseen.map(|entry| folder.join(&*String::from_utf8_lossy(&entry[2..])));
        let (present, absent): (Vec<_>, Vec<_>) = unseen.partition(|path| path.exists());
        self.tracked.extend(present);
        if !absent.is_empty() {
            let names = absent.iter().map(|path| super::relative(path, root));
            let name = format!("the sparse checkout of {}", super::relative(folder, root));
            self.trees.insert(name, digest::brief(names));
        }
        // git sees no change in a submodule that is not checked out.
        let modules = fs::read_to_string(folder.join(".gitmodules")).unwrap_or_default();
        let paths =
            modules.lines().filter_map(|line| line.trim().strip_prefix("path")?.split_once('='));
        for path in paths.map(|(_, path)| folder.join(path.trim())) {
            if !path.join(".git").exists() {
                let name = format!("the submodule {}", super::relative(&path, root));
                self.trees.insert(name, "absent".into());
            }
        }
        Ok(())
    }
}

/// Remembers which folders are no part of the project.
struct ForeignFolders<'a> {
    root: &'a Path,
    known: BTreeMap<PathBuf, bool>,
}

impl ForeignFolders<'_> {
    fn has_file(&mut self, file: &Path) -> bool {
        let Some(folder) = file.parent() else { return false };
        // Results are at most three folders deep.
        let mut around = folder.ancestors().take(4).take_while(|it| *it != self.root);
        // A results folder may have the user's code too.
        let is_result = !is_python(file) && around.any(|it| it.join(OWN_FILES).exists());
        is_result || self.holds(folder)
    }

    fn holds(&mut self, folder: &Path) -> bool {
        if folder == self.root || !folder.starts_with(self.root) {
            return false;
        }
        if let Some(&is_foreign) = self.known.get(folder) {
            return is_foreign;
        }
        let is_foreign = folder.ends_with("__pycache__")
            || folder.ends_with(".git")
            || folder.parent().is_some_and(|parent| self.holds(parent))
            || FOREIGN_MARKS.iter().any(|mark| folder.join(mark).exists());
        self.known.insert(folder.into(), is_foreign);
        is_foreign
    }
}

fn walk(root: &Path, folders: &mut ForeignFolders<'_>) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(root).sort_by_file_name().into_iter();
    let entries = walk.filter_entry(|it| !it.file_type().is_dir() || !folders.holds(it.path()));
    let mut files = Vec::new();
    for (count, entry) in entries.enumerate() {
        let entry = entry.context("the project is no git repository, and cannot be listed")?;
        if count > MAX_WITHOUT_GIT {
            bail!("the project is no git repository, and has more than {MAX_WITHOUT_GIT} files");
        }
        if !entry.file_type().is_dir() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn describe(files: &[PathBuf], root: &Path) -> BTreeMap<String, String> {
    let mut room = MAX_TOTAL_BYTES;
    let mut parts = BTreeMap::new();
    for (index, path) in files.iter().enumerate() {
        let state = match path.symlink_metadata() {
            Err(error) => error.kind().to_string().into_bytes(),
            Ok(found) if found.is_symlink() => format!("{:?}", path.read_link().ok()).into_bytes(),
            Ok(found) if !found.is_file() => Vec::new(),
            Ok(found) => {
                let may_read = found.len() <= MAX_FILE_BYTES.min(room) && index < MAX_FILES_READ;
                let contents = may_read.then(|| fs::read(path).ok()).flatten();
                room -= if may_read { found.len() } else { 0 };
                let time = found.modified().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
                let mut state =
                    contents.unwrap_or_else(|| format!("{} {time:?}", found.len()).into_bytes());
                state.push(os::is_executable(&found).into());
                state
            }
        };
        let name = format!("the file {}", with_slashes(super::relative(path, root)));
        parts.insert(name, digest::brief([state]));
    }
    if parts.len() <= MAX_NAMED {
        return parts;
    }
    let all = digest::short(parts.iter().flat_map(|(name, digest)| [name, digest]));
    [("the uncommitted files".into(), all)].into()
}
