//! Asking the clone: which two commits stand for a base and a head.

mod diff;
mod history;
mod lines;

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpu_test_git::Git;

use self::history::History;
use crate::answer::Doubt;
use crate::query::short;
use crate::{Base, Head, List, PullRequest};

/// Two commits that are both here, and what people would call the first.
struct Span {
    from: String,
    to: String,
    name: String,
}

impl Span {
    fn from_merge_base(with: &str, from: String, to: String) -> Self {
        Self { name: format!("the merge base with {} ({})", short(with), short(&from)), from, to }
    }
}

pub(crate) async fn list(
    git: &Git,
    base: &Base,
    head: &Head,
    note: &mut dyn FnMut(&str),
) -> Result<List, Doubt> {
    let span = resolve(git, base, head, note).await?;
    let files = match head {
        Head::WorkingTree => diff::working_tree(git, &span.from).await?,
        _ => diff::commits(git, &span.from, &span.to).await?,
    };
    Ok(List::new(files, span.name))
}

pub(crate) async fn lines(
    git: &Git,
    base: &Base,
    head: &Head,
    glob: &str,
    note: &mut dyn FnMut(&str),
) -> Result<BTreeMap<PathBuf, Vec<u32>>, Doubt> {
    let Span { from, to, .. } = resolve(git, base, head, note).await?;
    if git.text(["rev-parse", "HEAD"]).await? != to {
        return Err(Doubt(format!("{} is not the commit that is checked out", short(&to))));
    }
    lines::added(git, &from, (*head != Head::WorkingTree).then_some(&to), glob).await
}

async fn resolve(
    git: &Git,
    base: &Base,
    head: &Head,
    note: &mut dyn FnMut(&str),
) -> Result<Span, Doubt> {
    let revision = if let Head::Revision(revision) = head { revision } else { "HEAD" };
    match at_a_glance(git, base, revision).await {
        Some(span) => Ok(span),
        None => span(&mut History::open(git, note).await?, base, revision).await,
    }
}

/// The usual case, a full clone that has both revisions, takes one git call instead of four.
async fn at_a_glance(git: &Git, base: &Base, head: &str) -> Option<Span> {
    let Base::Revision(base) = base else { return None };
    if base.starts_with('-') {
        return None;
    }
    let range = format!("{base}^{{commit}}...{head}^{{commit}}");
    let output = git.text(["rev-parse", "--is-shallow-repository", &range, "--"]).await.ok()?;
    let ["false", to, _, from, "--"] = output.lines().collect::<Vec<_>>()[..] else { return None };
    Some(Span::from_merge_base(base, from.strip_prefix('^')?.into(), to.into()))
}

async fn span(history: &mut History<'_>, base: &Base, head: &str) -> Result<Span, Doubt> {
    let (name, tip) = match base {
        Base::PullRequest(pull) => return pull_request(history, pull, head).await,
        Base::Exactly(revision) => {
            let (from, to) = (history.find(revision).await?, history.find(head).await?);
            return Ok(Span { name: format!("commit {}", short(&from)), from, to });
        }
        Base::ServerBranch(branch) => {
            let (name, tip) = history.server_branch(branch.as_deref()).await?;
            return unmerged(history, &name, &tip, head).await;
        }
        Base::Revision(revision) => (revision.clone(), history.find(revision).await?),
        Base::DefaultBranch => history.default_branch().await?,
    };
    since_merge_base(history, &name, &tip, head).await
}

async fn pull_request(
    history: &mut History<'_>,
    pull: &PullRequest,
    head: &str,
) -> Result<Span, Doubt> {
    // A trial merge differs from its first parent by just the pull request. The base commit that
    // the host names may be older, which would add other people's changes.
    if let Some(to) = history.local(head).await?
        && let [first, second] = &history.parents(&to).await?[..]
        && pull.head_sha.as_ref() == Some(second)
    {
        let from = history.find(first).await?;
        let name = format!("the commit that the pull request was merged onto ({})", short(&from));
        return Ok(Span { from, to, name });
    }

    let own = pull.head_sha.as_deref().or((!pull.apart_from_head).then_some(head));
    let own = own.ok_or_else(|| Doubt("the pull request's last commit is not known".into()))?;
    let named = match &pull.base_sha {
        Some(commit) => history.find(commit).await,
        None => Err(Doubt("the pull request's base is not known".into())),
    };
    let (name, tip) = match (named, &pull.base_branch) {
        (Ok(commit), branch) => (branch.clone().unwrap_or_else(|| commit.clone()), commit),
        (Err(_), Some(branch)) => history.server_branch(Some(branch)).await?,
        (Err(doubt), None) => return Err(doubt),
    };
    unmerged(history, &name, &tip, own).await
}

async fn unmerged(
    history: &mut History<'_>,
    name: &str,
    tip: &str,
    head: &str,
) -> Result<Span, Doubt> {
    let span = since_merge_base(history, name, tip, head).await?;
    if span.from == span.to { Err(Doubt::merged_into(short(name))) } else { Ok(span) }
}

async fn since_merge_base(
    history: &mut History<'_>,
    name: &str,
    tip: &str,
    head: &str,
) -> Result<Span, Doubt> {
    let to = history.find(head).await?;
    let apart = || Doubt(format!("{} and {} have no history in common", short(name), short(head)));
    let from = history.merge_base(tip, &to).await?.ok_or_else(apart)?;
    Ok(Span::from_merge_base(name, from, to))
}
