//! Brings one repository, the top one or a submodule, to its commit.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use gpu_test_git::{Error as GitError, Git, Retry, parse_refs};
use tokio::sync::mpsc::UnboundedSender;

use crate::error::{At, Error};
use crate::git_dir::{self, NewGitDir};
use crate::target::Target;
use crate::{Event, Options, files, system};

#[derive(Clone)]
pub(crate) struct Repository<'a> {
    pub(crate) options: &'a Options,
    pub(crate) events: UnboundedSender<Event>,
    /// Calls git in the work tree.
    pub(crate) git: Git,
    /// The repository's URL, without credentials.
    pub(crate) url: String,
    pub(crate) git_dir: PathBuf,
    pub(crate) submodule: Option<PathBuf>,
}

impl Repository<'_> {
    pub(crate) fn work_tree(&self) -> &Path {
        self.git.directory()
    }

    pub(crate) fn announce(&self) {
        self.emit(Event::Fetching { submodule: self.submodule.clone(), url: self.url.clone() });
    }

    fn emit(&self, event: Event) {
        // Sending fails only if the whole checkout has been dropped.
        let _ = self.events.send(event);
    }

    pub(crate) fn on_retry(&self) -> impl Fn(&Retry) {
        let submodule = &self.submodule;
        |retry| self.emit(Event::Retrying { submodule: submodule.clone(), retry: retry.clone() })
    }

    pub(crate) fn unknown(&self, reference: &str) -> Error {
        Error::UnknownRef { reference: reference.into(), url: self.url.clone() }
    }

    /// Lists the server's refs as `(value, name)` pairs.
    pub(crate) async fn list_refs(
        &self,
        flags: &[&str],
        patterns: &[&str],
    ) -> Result<Vec<(String, String)>, Error> {
        // Run outside any repository, so that an earlier job's config has no effect.
        let git = self.git.clone().env("GIT_DIR", system::NULL_DEVICE);
        let args = [&["ls-remote"], flags, &["--", &self.url], patterns].concat();
        let listing = git.transfer(args, self.on_retry()).await?;
        Ok(parse_refs(&listing))
    }

    /// Checks out `target` and returns the commit's id. If that fails with reused objects, tries
    /// again without them.
    pub(crate) async fn check_out(&self, target: &Target) -> Result<String, Error> {
        let all_history = self.options.depth == 0 || target.needs_all_history();
        let reuse = git_dir::has_reusable_objects(&self.git_dir, all_history);
        let commit = match self.rebuild(target, all_history, reuse).await {
            Err(error @ (Error::Git(GitError::Failed { .. }) | Error::Unsound { .. })) if reuse => {
                let submodule = self.submodule.clone();
                let reason = error.to_string();
                self.emit(Event::StartingAfresh { submodule, reason });
                self.rebuild(target, all_history, false).await?
            }
            other => other?,
        };
        self.emit(Event::Arrived { submodule: self.submodule.clone(), commit: commit.clone() });
        Ok(commit)
    }

    /// Replaces the git directory and the files. `all` fetches all history, and `reuse` keeps the
    /// old directory's objects.
    async fn rebuild(&self, target: &Target, all: bool, reuse: bool) -> Result<String, Error> {
        let mut new_dir = NewGitDir::create(&self.git, &self.git_dir, target.sha256).await?;
        new_dir.git.run(["remote", "add", "--", "origin", &self.url]).await?;
        let mut kept = vec!["modules", "lfs/objects"];
        if !self.options.force {
            new_dir.inherit_settings().await?;
            kept.extend(["hooks", "info"]);
        }
        if reuse {
            new_dir.borrow_objects().await?;
        }
        let commit = self.fetch(&new_dir.git, target, all).await?;
        new_dir.install(&kept).await?;

        if self.submodule.is_some() {
            self.link_work_tree().await?;
        }
        self.write_files(target, &commit).await?;
        if self.options.lfs {
            self.download_large_files(&commit).await?;
        }
        if reuse && self.options.force {
            // Every job adds a pack, and nothing else ever cleans up a runner's workspace.
            let git = self.git.clone().config("gc.autoDetach", "false");
            git.run(["gc", "--auto", "--quiet", "--prune=now"]).await?;
        }
        Ok(commit)
    }

    async fn fetch(&self, git: &Git, target: &Target, all: bool) -> Result<String, Error> {
        // A CI host starts a job as soon as it has made the job's token and its merge commit.
        let mut limits = self.options.limits;
        limits.retry_refusals |= self.options.commit.is_some() && self.submodule.is_none();
        let git = &git.clone().limits(limits);
        let fetch = async |depth: Option<String>, refspecs: Vec<String>| {
            let rest = ["--no-tags", "--", "origin"].map(String::from);
            git.fetch(depth.into_iter().chain(rest).chain(refspecs), self.on_retry()).await
        };
        let depth = self.options.depth.min(i32::MAX as u32);
        let depth = if all { None } else { Some(format!("--depth={depth}")) };
        let mut fetched = fetch(depth, target.refspecs(all)).await;
        if let Err(GitError::UnknownRef { message, .. }) = &fetched
            && message.contains("unadvertised object")
        {
            let shallow = git.directory().join("shallow").exists();
            let depth = if shallow { Some("--unshallow".into()) } else { None };
            fetched = fetch(depth, target.refspecs_by_name()).await;
        }
        match fetched {
            Err(GitError::UnknownRef { .. }) => return Err(self.unknown(&target.label)),
            other => other?,
        }
        let revision = format!("{}^{{commit}}", target.revision());
        let commit = git.lookup(["rev-parse", "--verify", "--quiet", &revision]).await?;
        commit.ok_or_else(|| self.unknown(&target.label))
    }

    /// Links a submodule's work tree and git directory to each other. Both links are relative,
    /// since a container sees the workspace under another path.
    async fn link_work_tree(&self) -> Result<(), Error> {
        let back = files::relative(&self.git_dir, self.work_tree());
        let args = ["config".as_ref(), "core.worktree".as_ref(), back.as_os_str()];
        git_dir::open(&self.git, &self.git_dir).run::<&OsStr>(args).await?;
        let file = self.work_tree().join(".git");
        let there = files::relative(self.work_tree(), &self.git_dir);
        fs::write(&file, [b"gitdir: ", there.as_os_str().as_encoded_bytes(), b"\n"].concat())
            .at(&file)
    }

    async fn write_files(&self, target: &Target, commit: &str) -> Result<(), Error> {
        let git = &self.git;
        let head = target.branch().map_or_else(|| vec!["--detach"], |branch| vec!["-B", branch]);
        git.run([&["checkout", "--quiet", "--force"], &*head, &[commit, "--"]].concat()).await?;
        // Some versions of git report a file that they could not write, and exit 0.
        if let Some(file) = git.text(["ls-files", "--deleted"]).await?.lines().next() {
            return Err(Error::Unsound { reason: format!("git could not write `{file}`") });
        }
        let Some(branch) = target.branch() else { return Ok(()) };
        for (key, value) in [("remote", "origin"), ("merge", &format!("refs/heads/{branch}"))] {
            git.run(["config", "--replace-all", &format!("branch.{branch}.{key}"), value]).await?;
        }
        if target.is_default_branch() {
            git.run(["symbolic-ref", "refs/remotes/origin/HEAD", &target.revision()]).await?;
        }
        Ok(())
    }

    async fn download_large_files(&self, commit: &str) -> Result<(), Error> {
        // Minimize git-lfs's own retries, which would multiply ours and go unreported.
        let git = self.git.clone().config("lfs.transfer.maxretries", "1");
        git.run(["lfs", "install", "--local", "--force", "--skip-repo"]).await?;
        if self.git_dir.join("lfs/objects").exists() {
            // `lfs fsck` moves damaged files aside so that they are fetched again. It fails when it
            // finds any, which is no error here.
            let _ = git.run(["lfs", "fsck"]).await;
            files::remove(&self.git_dir.join("lfs/bad"))?;
        }
        git.transfer(["lfs", "fetch", "origin", commit], self.on_retry()).await?;
        git.run(["lfs", "checkout"]).await?;
        Ok(())
    }
}
