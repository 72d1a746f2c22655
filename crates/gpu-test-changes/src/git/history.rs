//! Finding commits in a clone that may not have them yet.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use gpu_test_git::{Error, Git, Retry, is_commit_id, parse_refs};

use crate::answer::Unknown;
use crate::revisions::{server_name, short};

/// The depth that each round of deepening a shallow clone fetches. The last means "all" to git.
const DEPTHS: [u32; 6] = [32, 128, 512, 2048, 8192, 0x7fff_ffff];

pub(super) struct History<'a> {
    git: &'a Git,
    /// Where git lists the commits whose parents a shallow clone lacks.
    shallow_file: PathBuf,
    note: &'a mut dyn FnMut(&str),
}

impl<'a> History<'a> {
    pub(super) async fn open(git: &'a Git, note: &'a mut dyn FnMut(&str)) -> Result<Self, Unknown> {
        match git.text(["rev-parse", "--git-path", "shallow"]).await {
            Ok(path) => Ok(Self { git, shallow_file: git.directory().join(path), note }),
            Err(Error::Failed { message, .. }) if message.contains("not a git repository") => {
                Err(Unknown("there is no git clone here".into()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The commit that `revision` names, if the clone has it.
    pub(super) async fn local(&self, revision: &str) -> Result<Option<String>, Unknown> {
        // Git would take these for an option, a negation and a range.
        if revision.is_empty() || revision.starts_with(['-', '^']) || revision.contains("..") {
            return Err(Unknown(format!("`{revision}` does not name a commit")));
        }
        let commit = format!("{revision}^{{commit}}");
        Ok(self.git.lookup(["rev-parse", "--verify", "--quiet", &commit]).await?)
    }

    /// The commit that `revision` names, fetched if need be.
    pub(super) async fn find(&mut self, revision: &str) -> Result<String, Unknown> {
        if let Some(commit) = self.local(revision).await? {
            return Ok(commit);
        }
        let context = format!("cannot find {}", short(revision));
        match self.search(revision).await {
            Ok(Some(commit)) => Ok(commit),
            Ok(None) => Err(Unknown(format!("{context} in the clone or on the server"))),
            Err(unknown) => Err(unknown.within(&context)),
        }
    }

    /// Returns the name and the tip of the default branch. Uses the network only if the clone lacks
    /// it.
    pub(super) async fn default_branch(&mut self) -> Result<(String, String), Unknown> {
        match self.recorded(None).await? {
            Some(branch) => Ok(branch),
            None => self.server_branch(None).await,
        }
    }

    /// Returns the name and the tip of a branch on the server. `None` is its default branch.
    ///
    /// The clone's own remote branch is used only if the server cannot be reached, since in a
    /// reused workspace it may be months old.
    pub(super) async fn server_branch(
        &mut self,
        branch: Option<&str>,
    ) -> Result<(String, String), Unknown> {
        let name = branch.unwrap_or("the default branch");
        let reference = branch.map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"));
        match self.on_server(&reference).await {
            Ok(Some(tip)) => Ok((name.into(), tip)),
            Ok(None) => Err(Unknown(format!("the server does not have {name}"))),
            Err(unknown) => (self.recorded(branch).await?)
                .ok_or_else(|| unknown.within(&format!("cannot find {name}"))),
        }
    }

    /// The name and the tip of a branch as the clone last saw it; `None` is the default branch.
    async fn recorded(&self, branch: Option<&str>) -> Result<Option<(String, String)>, Unknown> {
        let names: Vec<String> = if let Some(branch) = branch {
            vec![format!("origin/{branch}"), branch.into()]
        } else {
            let stated = ["symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD"];
            let usual = ["origin/main", "origin/master", "main", "master"].map(String::from);
            self.git.lookup(stated).await?.into_iter().chain(usual).collect()
        };
        for name in names {
            if let Some(tip) = self.local(&name).await? {
                return Ok(Some((name, tip)));
            }
        }
        Ok(None)
    }

    /// Reads the parents from the commit object, which lists them even in a shallow clone.
    pub(super) async fn parents(&self, commit: &str) -> Result<Vec<String>, Unknown> {
        let text = self.git.text(["cat-file", "commit", commit]).await?;
        let header = text.lines().take_while(|line| !line.is_empty());
        Ok(header.filter_map(|line| line.strip_prefix("parent ")).map(String::from).collect())
    }

    /// Lists `commit`, its first parent and so on, up to `count` commits. Deepens a shallow clone as
    /// needed.
    pub(super) async fn first_parents(
        &mut self,
        commit: &str,
        count: u32,
    ) -> Result<Vec<String>, Unknown> {
        let git = self.git;
        let limit = format!("--max-count={count}");
        let list = || git.text(["rev-list", "--first-parent", &limit, commit, "--"]);
        let mut listed = list().await?;
        let oldest = listed.lines().last().unwrap_or(commit).to_owned();
        if listed.lines().count() < count as usize && !self.parents(&oldest).await?.is_empty() {
            let deepened = self.deepen(&[oldest], count).await;
            deepened.map_err(|unknown| unknown.within("cannot deepen the shallow clone"))?;
            listed = list().await?;
        }
        Ok(listed.lines().map(String::from).collect())
    }

    /// Finds the merge base that a full clone would give, deepening a shallow clone as needed.
    pub(super) async fn merge_base(&mut self, a: &str, b: &str) -> Result<Option<String>, Unknown> {
        let mut depths = DEPTHS.into_iter();
        loop {
            let found = self.git.lookup(["merge-base", "--all", a, b]).await?.unwrap_or_default();
            // One result is not proof: a newer merge base may lie beyond the shallow boundary on
            // either side. And of several results, one may be an ancestor of another through
            // commits that the clone lacks.
            let is_sure = found.lines().count() == 1
                && self.boundary(&[&format!("{a}...{b}")]).await?.is_empty();
            let boundary = if is_sure { Vec::new() } else { self.boundary(&[a, b]).await? };
            if boundary.is_empty() {
                return Ok(found.lines().next().map(String::from));
            }
            let depth =
                depths.next().ok_or_else(|| Unknown("the server's clone is shallow".into()))?;
            let deepened = self.deepen(&boundary, depth).await;
            deepened.map_err(|unknown| unknown.within("cannot deepen the shallow clone"))?;
        }
    }

    /// Looks for a revision that the clone lacks, by fetching its name and deepening the history.
    async fn search(&mut self, revision: &str) -> Result<Option<String>, Unknown> {
        let (name, steps) = revision.split_at(revision.find(['~', '^']).unwrap_or(revision.len()));
        let (start, wanted) = match self.named(name).await? {
            Some(start) => (start.clone(), start + steps),
            // Only a full id can be fetched, but a short id may belong to an ancestor of `HEAD`.
            None if name.bytes().all(|byte| byte.is_ascii_hexdigit()) && !is_commit_id(name) => {
                ("HEAD".into(), revision.into())
            }
            None => return Ok(None),
        };
        for depth in DEPTHS {
            if let Some(commit) = self.local(&wanted).await? {
                return Ok(Some(commit));
            }
            match &self.boundary(&[&start]).await?[..] {
                [] => break,
                boundary => self.deepen(boundary, depth).await?,
            }
        }
        self.local(&wanted).await
    }

    /// Resolves a branch, a tag or a commit id, in the clone or else on the server.
    async fn named(&mut self, name: &str) -> Result<Option<String>, Unknown> {
        if let Some(commit) = self.local(name).await? {
            return Ok(Some(commit));
        }
        if is_commit_id(name) {
            return self.fetch_commit(name).await;
        }
        // A clone with no commit has no `HEAD`. The server's `HEAD` is not what the user meant.
        if name == "HEAD" {
            return Ok(None);
        }
        let name = server_name(name);
        if let Some(commit) = self.local(&format!("refs/remotes/origin/{name}")).await? {
            return Ok(Some(commit));
        }
        if name == "HEAD" || name.starts_with("refs/") {
            return self.on_server(name).await;
        }
        match self.on_server(&format!("refs/heads/{name}")).await? {
            None => self.on_server(&format!("refs/tags/{name}")).await,
            found => Ok(found),
        }
    }

    /// The commit that a full ref name has on the server, fetched if need be.
    async fn on_server(&mut self, reference: &str) -> Result<Option<String>, Unknown> {
        // Without `--heads` or `--tags` the server lists all its refs, with one for each pull
        // request.
        let kinds = [("refs/heads/", "--heads"), ("refs/tags/", "--tags")];
        let kind = kinds.iter().find(|(prefix, _)| reference.starts_with(prefix));
        let args = ["ls-remote", kind.map_or("--quiet", |kind| kind.1), "origin", reference];
        self.require_origin().await?;
        let listing = self.git.transfer(args, |retry| (self.note)(&retry.to_string())).await?;
        let mut refs = parse_refs(&listing).into_iter();
        let Some((id, _)) = refs.find(|(_, name)| name == reference) else { return Ok(None) };
        match self.local(&id).await? {
            None => self.fetch_commit(&id).await,
            found => Ok(found),
        }
    }

    async fn fetch_commit(&mut self, id: &str) -> Result<Option<String>, Unknown> {
        // CI hosts write "no commit" as an id of zeros.
        if id.bytes().all(|byte| byte == b'0') {
            return Ok(None);
        }
        self.require_origin().await?;
        (self.note)(&format!("Fetching {}", short(id)));
        // A depth would make a full clone shallow.
        let depth = if self.shallow_file.exists() { Some(1) } else { None };
        match self.fetch(&[id.into()], depth).await {
            Ok(()) => self.local(id).await,
            Err(Error::UnknownRef { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Fetches more history below `boundary`. Fetching by the tips would fail for a local commit.
    async fn deepen(&mut self, boundary: &[String], depth: u32) -> Result<(), Unknown> {
        self.require_origin().await?;
        (self.note)("Deepening the shallow clone");
        Ok(self.fetch(boundary, Some(depth)).await?)
    }

    async fn fetch(&mut self, ids: &[String], depth: Option<u32>) -> Result<(), Error> {
        let mut args = vec!["--no-tags".to_owned()];
        args.extend(depth.map(|depth| format!("--depth={depth}")));
        args.push("origin".into());
        args.extend_from_slice(ids);
        self.git.fetch(args, |retry: &Retry| (self.note)(&retry.to_string())).await
    }

    async fn require_origin(&self) -> Result<(), Unknown> {
        let url = self.git.lookup(["config", "--get", "remote.origin.url"]).await?;
        url.map(drop).ok_or_else(|| Unknown("the clone has no remote named `origin` to ask".into()))
    }

    /// The shallow boundary: the ancestors of `revisions`, themselves included, whose parents the
    /// clone lacks.
    async fn boundary(&self, revisions: &[&str]) -> Result<Vec<String>, Unknown> {
        let Ok(listed) = fs::read_to_string(&self.shallow_file) else { return Ok(Vec::new()) };
        let listed: HashSet<_> = listed.lines().collect();
        let roots = self.git.text([&["rev-list", "--max-parents=0"], revisions, &["--"]].concat());
        let mut boundary = Vec::new();
        for root in roots.await?.lines().filter(|root| listed.contains(root)) {
            // The file also lists a real root commit, if the fetched depth ended exactly there.
            if !self.parents(root).await?.is_empty() {
                boundary.push(root.into());
            }
        }
        Ok(boundary)
    }
}
