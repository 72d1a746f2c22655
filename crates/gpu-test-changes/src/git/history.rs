//! Finding commits in a clone that may not have them yet.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use gpu_test_git::{Error, Git, Retry};

use crate::answer::Doubt;
use crate::query::{is_commit_id, on_server, short};

/// How many more generations each round of deepening asks for. The last is git's "all".
const DEPTHS: [u32; 6] = [32, 128, 512, 2048, 8192, 0x7fff_ffff];

pub(super) struct History<'a> {
    git: &'a Git,
    /// Where git lists the commits whose parents a shallow clone lacks.
    shallow_file: PathBuf,
    note: &'a mut dyn FnMut(&str),
}

impl<'a> History<'a> {
    pub(super) async fn open(git: &'a Git, note: &'a mut dyn FnMut(&str)) -> Result<Self, Doubt> {
        match git.text(["rev-parse", "--git-path", "shallow"]).await {
            Ok(path) => Ok(Self { git, shallow_file: git.directory().join(path), note }),
            Err(Error::Failed { message, .. }) if message.contains("not a git repository") => {
                Err(Doubt("there is no git clone here".into()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The commit that `revision` names, if the clone has it.
    pub(super) async fn local(&self, revision: &str) -> Result<Option<String>, Doubt> {
        // Git would take these for an option, a negation and a range.
        if revision.is_empty() || revision.starts_with(['-', '^']) || revision.contains("..") {
            return Err(Doubt(format!("`{revision}` does not name a commit")));
        }
        let commit = format!("{revision}^{{commit}}");
        Ok(self.git.lookup(["rev-parse", "--verify", "--quiet", &commit]).await?)
    }

    /// The commit that `revision` names, fetched if need be.
    pub(super) async fn find(&mut self, revision: &str) -> Result<String, Doubt> {
        if let Some(commit) = self.local(revision).await? {
            return Ok(commit);
        }
        let context = format!("cannot find {}", short(revision));
        match self.search(revision).await {
            Ok(Some(commit)) => Ok(commit),
            Ok(None) => Err(Doubt(format!("{context} in the clone or on the server"))),
            Err(doubt) => Err(doubt.within(&context)),
        }
    }

    /// The name and the tip of the default branch, with no network if the clone has it.
    pub(super) async fn default_branch(&mut self) -> Result<(String, String), Doubt> {
        match self.recorded(None).await? {
            Some(branch) => Ok(branch),
            None => self.server_branch(None).await,
        }
    }

    /// The name and the tip of a branch on the server; `None` is its default branch.
    ///
    /// The clone's own record is a last resort, since a reused workspace may keep it for months.
    pub(super) async fn server_branch(
        &mut self,
        branch: Option<&str>,
    ) -> Result<(String, String), Doubt> {
        let name = branch.unwrap_or("the default branch");
        let asked = match branch {
            Some(branch) => self.on_server(&format!("refs/heads/{branch}")).await,
            None => self.on_server("HEAD").await,
        };
        match asked {
            Ok(Some(tip)) => Ok((name.into(), tip)),
            Ok(None) => Err(Doubt(format!("the server does not have {name}"))),
            Err(doubt) => (self.recorded(branch).await?)
                .ok_or_else(|| doubt.within(&format!("cannot find {name}"))),
        }
    }

    /// The name and the tip of a branch as the clone last saw it; `None` is the default branch.
    async fn recorded(&self, branch: Option<&str>) -> Result<Option<(String, String)>, Doubt> {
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

    /// As the commit itself records them, which a shallow clone does not change.
    pub(super) async fn parents(&self, commit: &str) -> Result<Vec<String>, Doubt> {
        let text = self.git.text(["cat-file", "commit", commit]).await?;
        let header = text.lines().take_while(|line| !line.is_empty());
        Ok(header.filter_map(|line| line.strip_prefix("parent ")).map(String::from).collect())
    }

    /// The merge base that a full clone would give.
    pub(super) async fn merge_base(&mut self, a: &str, b: &str) -> Result<Option<String>, Doubt> {
        let mut depths = DEPTHS.into_iter();
        loop {
            let found = self.git.lookup(["merge-base", "--all", a, b]).await?.unwrap_or_default();
            // Finding one is not enough: a later one may lie beyond an edge on either side. And of
            // several, one may be an ancestor of another by a way that is cut off.
            let is_sure = found.lines().count() == 1
                && self.edges(&[&format!("{a}...{b}")]).await?.is_empty();
            let edges = if is_sure { Vec::new() } else { self.edges(&[a, b]).await? };
            if edges.is_empty() {
                return Ok(found.lines().next().map(String::from));
            }
            let depth =
                depths.next().ok_or_else(|| Doubt("the server's clone is shallow".into()))?;
            let deepened = self.deepen(&edges, depth).await;
            deepened.map_err(|doubt| doubt.within("cannot deepen the shallow clone"))?;
        }
    }

    async fn search(&mut self, revision: &str) -> Result<Option<String>, Doubt> {
        let (name, steps) = revision.split_at(revision.find(['~', '^']).unwrap_or(revision.len()));
        let (start, wanted) = match self.named(name).await? {
            Some(start) => (start.clone(), start + steps),
            // Only a whole id can be fetched, but a short one may be of an ancestor.
            None if name.bytes().all(|byte| byte.is_ascii_hexdigit()) && !is_commit_id(name) => {
                ("HEAD".into(), revision.into())
            }
            None => return Ok(None),
        };
        for depth in DEPTHS {
            if let Some(commit) = self.local(&wanted).await? {
                return Ok(Some(commit));
            }
            match &self.edges(&[&start]).await?[..] {
                [] => break,
                edges => self.deepen(edges, depth).await?,
            }
        }
        self.local(&wanted).await
    }

    async fn named(&mut self, name: &str) -> Result<Option<String>, Doubt> {
        if let Some(commit) = self.local(name).await? {
            return Ok(Some(commit));
        }
        if is_commit_id(name) {
            return self.fetch_commit(name).await;
        }
        // Before the first commit there is no `HEAD`, and the server's is another thing.
        if name == "HEAD" {
            return Ok(None);
        }
        let name = on_server(name);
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
    async fn on_server(&mut self, reference: &str) -> Result<Option<String>, Doubt> {
        // Without one of these the server lists all its refs, one for each pull request included.
        let kinds = [("refs/heads/", "--heads"), ("refs/tags/", "--tags")];
        let kind = kinds.iter().find(|(prefix, _)| reference.starts_with(prefix));
        let args = ["ls-remote", kind.map_or("--quiet", |kind| kind.1), "origin", reference];
        self.require_origin().await?;
        let listing = self.git.transfer(args, |retry| (self.note)(&retry.to_string())).await?;
        let listing = String::from_utf8_lossy(&listing);
        let mut refs = listing.lines().filter_map(|line| line.split_once('\t'));
        let Some((id, _)) = refs.find(|(_, name)| *name == reference) else { return Ok(None) };
        match self.local(id).await? {
            None => self.fetch_commit(id).await,
            found => Ok(found),
        }
    }

    async fn fetch_commit(&mut self, id: &str) -> Result<Option<String>, Doubt> {
        // Hosts write "no commit" as zeros.
        if id.bytes().all(|byte| byte == b'0') {
            return Ok(None);
        }
        self.require_origin().await?;
        (self.note)(&format!("Fetching {}", short(id)));
        // A depth would make a full clone shallow.
        let depth = self.shallow_file.exists().then_some(1);
        match self.fetch(&[id.into()], depth).await {
            Ok(()) => self.local(id).await,
            Err(Error::UnknownRef { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Asking for the edges, and not the tips, also works when a tip was committed here.
    async fn deepen(&mut self, edges: &[String], depth: u32) -> Result<(), Doubt> {
        self.require_origin().await?;
        (self.note)("Deepening the shallow clone");
        Ok(self.fetch(edges, Some(depth)).await?)
    }

    async fn fetch(&mut self, ids: &[String], depth: Option<u32>) -> Result<(), Error> {
        let mut args = vec!["--no-tags".to_owned()];
        args.extend(depth.map(|depth| format!("--depth={depth}")));
        args.push("origin".into());
        args.extend_from_slice(ids);
        self.git.fetch(args, |retry: &Retry| (self.note)(&retry.to_string())).await
    }

    async fn require_origin(&self) -> Result<(), Doubt> {
        let url = self.git.lookup(["config", "--get", "remote.origin.url"]).await?;
        url.map(drop).ok_or_else(|| Doubt("the clone has no remote named `origin` to ask".into()))
    }

    /// The commits among `revisions` and their ancestors whose parents were left out.
    async fn edges(&self, revisions: &[&str]) -> Result<Vec<String>, Doubt> {
        let Ok(listed) = fs::read_to_string(&self.shallow_file) else { return Ok(Vec::new()) };
        let listed: HashSet<_> = listed.lines().collect();
        let roots = self.git.text([&["rev-list", "--max-parents=0"], revisions, &["--"]].concat());
        let mut edges = Vec::new();
        for root in roots.await?.lines().filter(|root| listed.contains(root)) {
            // Git also lists a true first commit, if that is where the depth ran out.
            if !self.parents(root).await?.is_empty() {
                edges.push(root.into());
            }
        }
        Ok(edges)
    }
}
