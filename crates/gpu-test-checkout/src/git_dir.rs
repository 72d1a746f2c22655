//! A new git directory, which is built beside the old one and then replaces it.
//!
//! A job can leave a repository in too many broken states to repair each. So only the old
//! repository's objects are reused: they can be verified by their content, and save the download.

use std::fs;
use std::path::{Path, PathBuf};

use gpu_test_git::Git;

use crate::error::{At, Error};
use crate::files;

/// The folder in the work tree where the new git directory is built.
pub(crate) const FOLDER: &str = ".gpu-test-incoming";

/// The prefix of temporary refs to commits that are already here, so that the server omits them.
const KNOWN: &str = "refs/gpu-test-known";

/// Above this many bytes of packs, reading every object costs about as much as fetching it.
const MAX_FULLY_VERIFIED_BYTES: u64 = 256 << 20;

/// A git directory under construction. Dropping it before [`NewGitDir::install`] leaves the work
/// tree as it was.
pub(crate) struct NewGitDir {
    /// Calls git on the new repository.
    pub(crate) git: Git,
    work_tree: PathBuf,
    new: PathBuf,
    old: PathBuf,
    /// The tips of the old repository, if its objects are being reused.
    borrowed: Option<Vec<String>>,
}

/// Returns a handle for exactly this git directory. Without `GIT_DIR`, git would skip a broken one
/// and use a repository further up.
pub(crate) fn open(git: &Git, git_dir: &Path) -> Git {
    git.at(git_dir).env("GIT_DIR", git_dir).env("GIT_WORK_TREE", git_dir)
}

impl NewGitDir {
    /// Creates an empty repository. `git` runs in the work tree, and `old` is the path of the git
    /// directory that is to be replaced.
    pub(crate) async fn create(git: &Git, old: &Path, sha256: bool) -> Result<Self, Error> {
        let work_tree = git.directory().to_owned();
        let folder = work_tree.join(FOLDER);
        let new = folder.join(".git");
        files::remove(&folder)?;
        fs::create_dir(&folder).at(&folder)?;
        let init = git.at(&folder).env("GIT_DIR", &new).env("GIT_WORK_TREE", &folder);
        let new_dir =
            Self { git: open(git, &new), work_tree, new, old: old.into(), borrowed: None };
        let format = if sha256 { "sha256" } else { "sha1" };
        init.env("GIT_DEFAULT_HASH", format).run(["init", "--quiet"]).await?;
        Ok(new_dir)
    }

    /// Reuses the old repository's objects. Fails if `git fsck` finds them damaged.
    pub(crate) async fn borrow_objects(&mut self) -> Result<(), Error> {
        let old = open(&self.git, &self.old);
        let tips = old.text(["for-each-ref", "--format=%(objectname)", "refs/remotes"]).await?;
        let head = old.lookup(["rev-parse", "--verify", "--quiet", "HEAD"]).await?;
        let tips: Vec<String> = tips.lines().map(String::from).chain(head).collect();

        let theirs = self.old.join("objects");
        self.git = self.git.clone().env("GIT_OBJECT_DIRECTORY", &theirs);
        let shallow = self.old.join("shallow");
        if shallow.is_file() {
            fs::copy(&shallow, self.new.join("shallow")).at(&shallow)?;
        }
        self.update_known("update", &tips).await?;
        self.borrowed = Some(tips);

        let packs = files::entries(&theirs.join("pack"))?;
        let size: u64 = packs.iter().flat_map(fs::metadata).map(|pack| pack.len()).sum();
        let extent = if size > MAX_FULLY_VERIFIED_BYTES { "--connectivity-only" } else { "--full" };
        self.git.run(["fsck", "--no-dangling", "--no-progress", extent]).await?;
        Ok(())
    }

    async fn update_known(&self, verb: &str, tips: &[String]) -> Result<(), Error> {
        let lines = tips.iter().enumerate().map(|(n, id)| format!("{verb} {KNOWN}/{n} {id}\n"));
        let script = lines.collect::<Vec<_>>().concat();
        self.git.feed(["update-ref", "--stdin"], script.as_bytes()).await?;
        Ok(())
    }

    /// Copies the user's own settings from the old repository's config.
    pub(crate) async fn inherit_settings(&self) -> Result<(), Error> {
        let theirs = self.old.join("config");
        let ours = self.new.join("config");
        let Ok(settings) = fs::read(&theirs) else { return Ok(()) };
        let copy = self.work_tree.join(FOLDER).join("config");
        fs::write(&copy, settings).at(&copy)?;
        // Drop the settings that describe the old layout. Git fails only if one is absent.
        for [action, name] in [
            ["--remove-section", "extensions"],
            ["--unset-all", "remote.origin.url"],
            ["--unset-all", "remote.origin.fetch"],
            ["--unset-all", "remote.origin.promisor"],
            ["--unset-all", "remote.origin.partialCloneFilter"],
            ["--unset-all", "core.repositoryformatversion"],
            ["--unset-all", "core.filemode"],
            ["--unset-all", "core.bare"],
            ["--unset-all", "core.logallrefupdates"],
            ["--unset-all", "core.worktree"],
            ["--unset-all", "core.sparseCheckout"],
        ] {
            let _ = self.git.run(["config", "--file=../config", action, name]).await;
        }
        let both = [fs::read(&ours).at(&ours)?, fs::read(&copy).at(&copy)?].concat();
        fs::write(&ours, both).at(&ours)
    }

    /// Empties the work tree, and replaces the old git directory with the new one. The folders
    /// named in `kept` are moved from the old to the new.
    pub(crate) async fn install(self, kept: &[&str]) -> Result<(), Error> {
        if let Some(tips) = &self.borrowed {
            self.update_known("delete", tips).await?;
        }
        files::remove_all_but(&self.work_tree, &[self.work_tree.join(FOLDER), self.old.clone()])?;
        let objects = self.borrowed.as_ref().map(|_| &"objects");
        for name in kept.iter().chain(objects) {
            let path = self.old.join(name);
            if path.ancestors().take_while(|dir| dir.starts_with(&self.old)).all(files::is_folder) {
                files::replace(&path, &self.new.join(name))?;
            }
        }
        remove_leftovers(&self.new)?;
        files::replace(&self.new, &self.old)
    }
}

impl Drop for NewGitDir {
    fn drop(&mut self) {
        // If this fails, the next checkout removes the folder.
        let _ = files::remove(&self.work_tree.join(FOLDER));
    }
}

/// Whether the objects in `git_dir` can be reused: they must not depend on alternates or a partial
/// clone's server, and must not be shallow if `all_history` is wanted.
pub(crate) fn has_reusable_objects(git_dir: &Path, all_history: bool) -> bool {
    let objects = git_dir.join("objects");
    let packs = files::entries(&objects.join("pack")).unwrap_or_default();
    let incomplete = objects.join("info/alternates").exists()
        || packs.iter().any(|path| path.extension().is_some_and(|ext| ext == "promisor"))
        || (all_history && git_dir.join("shallow").exists());
    files::is_folder(git_dir) && files::is_folder(&objects) && !incomplete
}

/// Removes everything but objects and complete packs: locks, partial downloads and stale indexes.
fn remove_leftovers(git_dir: &Path) -> Result<(), Error> {
    files::remove(&git_dir.join("info/sparse-checkout"))?;
    files::remove(&git_dir.join("info/grafts"))?;
    for entry in files::entries(&git_dir.join("objects"))? {
        let name = entry.file_name().unwrap_or_default();
        if name == "pack" || name == "info" {
            for file in files::entries(&entry)? {
                let kind = file.extension().and_then(|extension| extension.to_str());
                if !matches!(kind, Some("pack" | "idx" | "rev" | "mtimes")) {
                    files::remove(&file)?;
                }
            }
        } else if name.len() != 2 {
            files::remove(&entry)?;
        }
    }
    Ok(())
}
