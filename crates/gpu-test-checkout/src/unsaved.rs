//! Finds work that exists only in the directory, and that a checkout would discard.

use std::fs;
use std::path::Path;

use gpu_test_git::{Error as GitError, Git, Token, is_commit_id, parse_refs};

use crate::repository::Repository;
use crate::{Error, files, git_dir, submodules};

/// What git keeps in its directory while an operation waits for the user.
const UNFINISHED: &[(&str, &str)] = &[
    ("MERGE_HEAD", "merge"),
    ("rebase-merge", "rebase"),
    ("rebase-apply", "rebase"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
    ("BISECT_LOG", "bisection"),
];

/// Describes the unsaved work, with one line for each kind. Empty if everything can be fetched
/// again.
pub(crate) async fn find(top: &Repository<'_>) -> Result<Vec<String>, Error> {
    let mut found = UnsavedWork { top, work: Vec::new() };
    if !files::is_folder(&top.git_dir) {
        found.loose_files("files that belong to no clone of its own", top.work_tree())?;
        return Ok(found.work);
    }
    match found.clone_with_submodules().await {
        Err(Error::Git(GitError::Failed { message, .. })) => {
            found.note("a repository that git cannot read", message.lines().take(1));
        }
        other => other?,
    }
    Ok(found.work)
}

struct UnsavedWork<'a> {
    top: &'a Repository<'a>,
    work: Vec<String>,
}

impl UnsavedWork<'_> {
    fn note(&mut self, kind: &str, items: impl IntoIterator<Item = impl Into<String>>) {
        const SHOWN: usize = 5;
        let mut items: Vec<String> = items.into_iter().map(Into::into).collect();
        if items.len() > SHOWN {
            let more = items.drain(SHOWN..).count();
            items.push(format!("and {more} more"));
        }
        if !items.is_empty() {
            self.work.push(format!("{kind}: {}", items.join(", ")));
        }
    }

    fn shown(&self, path: &Path) -> String {
        path.strip_prefix(self.top.work_tree()).unwrap_or(path).display().to_string()
    }

    fn loose_files(&mut self, kind: &str, folder: &Path) -> Result<(), Error> {
        let entries = files::entries(folder)?;
        let theirs = entries.iter().filter(|path| !path.ends_with(git_dir::FOLDER));
        self.note(kind, theirs.map(|path| self.shown(path)).collect::<Vec<_>>());
        Ok(())
    }

    async fn clone_with_submodules(&mut self) -> Result<(), Error> {
        let top = self.top;
        let origin = origin(&git_dir::open(&top.git, &top.git_dir)).await?;
        let other = origin.filter(|url| !is_same_repository(url, &top.url));
        self.note("a clone of another repository", other);

        let mut git_dirs = Vec::new();
        let mut work_trees = vec![top.work_tree().to_owned()];
        while let Some(folder) = work_trees.pop() {
            let git_dir = folder.join(".git");
            if !git_dir.exists() {
                self.loose_files("files in a submodule that is not checked out", &folder)?;
                continue;
            }
            let git = top.git.at(&folder).env("GIT_DIR", &git_dir).env("GIT_WORK_TREE", &folder);
            self.work_tree(&git).await?;
            work_trees
                .extend(submodules::gitlinks(&git).await?.keys().map(|path| folder.join(path)));
            if files::is_folder(&git_dir) {
                git_dirs.push(git_dir);
            }
        }
        // Search the git directories too: a removed or deinitialized submodule keeps its commits.
        while let Some(folder) = git_dirs.pop() {
            let is_git_dir = folder.join("HEAD").is_file();
            if is_git_dir {
                self.history(&folder).await?;
            }
            let below = if is_git_dir { folder.join("modules") } else { folder };
            git_dirs.extend(files::entries(&below)?);
        }
        Ok(())
    }

    async fn work_tree(&mut self, git: &Git) -> Result<(), Error> {
        // Pass every option explicitly, because the user's config can hide each kind of change.
        let flags = ["--ignored", "--untracked-files=normal", "--ignore-submodules=dirty"];
        let args = [&["status", "--porcelain", "-z", "--no-renames"], &flags[..]].concat();
        let status = git.text(args).await?;
        let mut changed = Vec::new();
        let mut untracked = Vec::new();
        let mut ignored = Vec::new();
        for (code, name) in status.split('\0').filter_map(|entry| entry.split_at_checked(3)) {
            let path = git.directory().join(name);
            match code {
                _ if path.ends_with(git_dir::FOLDER) => {}
                "?? " => untracked.push(self.shown(&path)),
                "!! " => ignored.push(self.shown(&path)),
                _ => changed.push(self.shown(&path)),
            }
        }
        self.note("uncommitted changes", changed);
        self.note("untracked files", untracked);
        self.note("ignored files", ignored);

        let index = git.text(["ls-files", "-v", "-z"]).await?;
        let hidden: Vec<_> = (index.split('\0').filter_map(|entry| entry.split_once(' ')))
            .filter(|(tag, _)| matches!(*tag, "S" | "s" | "h"))
            .map(|(_, name)| git.directory().join(name))
            .filter(|path| path.symlink_metadata().is_ok())
            .map(|path| self.shown(&path))
            .collect();
        self.note("files whose changes git was told not to see", hidden);
        Ok(())
    }

    async fn history(&mut self, git_dir: &Path) -> Result<(), Error> {
        let git = git_dir::open(&self.top.git, git_dir);
        let place = if git_dir == self.top.git_dir {
            String::new()
        } else {
            format!(" in {}", self.shown(git_dir))
        };
        let unfinished = UNFINISHED.iter().filter(|(file, _)| git_dir.join(file).exists());
        self.note(&format!("an unfinished operation{place}"), unfinished.map(|(_, name)| *name));
        let linked = files::entries(&git_dir.join("worktrees"))?;
        let linked = linked.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy()));
        self.note(&format!("linked work trees{place}"), linked);
        let stash = git.text(["for-each-ref", "--format=%(subject)", "refs/stash"]).await?;
        self.note(&format!("stashed changes{place}"), stash.lines());

        // A commit that was fetched by its id is on no remote branch, but `FETCH_HEAD` lists it.
        let fetched = fs::read_to_string(git_dir.join("FETCH_HEAD")).unwrap_or_default();
        let fetched =
            fetched.lines().filter(|line| !line.ends_with(" of .") && !line.ends_with("\t."));
        let mut known: Vec<String> =
            fetched.filter_map(|line| line.split('\t').next()).map(String::from).collect();
        let tags = git.run(["for-each-ref", "--format=%(objectname)%09%(refname)", "refs/tags"]);
        let tags = parse_refs(&tags.await?);
        // Only the server knows whether a tag, or a commit that only a tag reaches, was pushed.
        // Skip that request if other unsaved work already prevents the checkout.
        if self.work.is_empty()
            && (!tags.is_empty() || !unpushed(&git, &known).await?.is_empty())
            && origin(&git).await?.is_some()
        {
            let args = ["ls-remote", "--heads", "--tags", "origin"];
            let theirs = parse_refs(&git.transfer(args, self.top.on_retry()).await?);
            known.extend(theirs.iter().map(|(id, _)| id.clone()));
            let ours_only = tags.iter().filter(|tag| !theirs.contains(tag));
            self.note(&format!("unpushed tags{place}"), ours_only.map(|(_, name)| name));
        }
        self.note(&format!("unpushed commits{place}"), unpushed(&git, &known).await?.lines());
        Ok(())
    }
}

/// Lists the commits that are not reachable from a remote branch or from `known`, one to a line.
async fn unpushed(git: &Git, known: &[String]) -> Result<String, Error> {
    let excluded: Vec<_> =
        known.iter().filter(|id| is_commit_id(id)).map(|id| format!("^{id}\n")).collect();
    let revisions =
        ["--ignore-missing", "--stdin", "--exclude=refs/stash", "--all", "--not", "--remotes"];
    let args = [&["rev-list", "--oneline"], &revisions[..]].concat();
    Ok(String::from_utf8_lossy(&git.feed(args, excluded.concat().as_bytes()).await?).into())
}

async fn origin(git: &Git) -> Result<Option<String>, Error> {
    let url = git.lookup(["config", "--local", "remote.origin.url"]).await?;
    Ok(url.map(|url| Token::split_from(&url).0))
}

fn is_same_repository(a: &str, b: &str) -> bool {
    let bare = |url| {
        let url = str::trim_end_matches(url, '/');
        let url = url.strip_prefix("file://").unwrap_or(url);
        url.strip_suffix(".git").unwrap_or(url).trim_end_matches('/')
    };
    bare(a) == bare(b)
}
