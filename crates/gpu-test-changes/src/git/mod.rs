//! Lists changes with git: resolves a base and a head to two commits, and compares them.

mod diff;
mod history;
mod lines;

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpu_test_git::Git;

use self::history::History;
use crate::answer::{List, Unknown};
use crate::revisions::{Base, Head, PullRequest, short};

/// Two commits that the clone has, and a description of `from` for messages.
struct Span {
    from: String,
    to: String,
    name: String,
}

pub(crate) async fn list(
    git: &Git,
    base: &Base,
    head: &Head,
    note: &mut dyn FnMut(&str),
) -> Result<List, Unknown> {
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
) -> Result<BTreeMap<PathBuf, Vec<u32>>, Unknown> {
    let Span { from, to, .. } = resolve(git, base, head, note).await?;
    if git.text(["rev-parse", "HEAD"]).await? != to {
        return Err(Unknown(format!("{} is not the commit that is checked out", short(&to))));
    }
    let to = if *head == Head::WorkingTree { None } else { Some(to.as_str()) };
    lines::added(git, &from, to, glob).await
}

pub(crate) async fn base_commit(
    git: &Git,
    base: &Base,
    head: &Head,
    note: &mut dyn FnMut(&str),
) -> Result<String, Unknown> {
    Ok(resolve(git, base, head, note).await?.from)
}

pub(crate) async fn first_parents(
    git: &Git,
    head: &Head,
    count: u32,
    note: &mut dyn FnMut(&str),
) -> Result<Vec<String>, Unknown> {
    let mut history = History::open(git, note).await?;
    let commit = history.find(head.in_clone()).await?;
    history.first_parents(&commit, count).await
}

async fn resolve(
    git: &Git,
    base: &Base,
    head: &Head,
    note: &mut dyn FnMut(&str),
) -> Result<Span, Unknown> {
    let head = head.in_clone();
    let history = &mut History::open(git, note).await?;
    let (name, tip) = match base {
        Base::PullRequest(pull) => return pull_request(history, pull, head).await,
        Base::Exactly(revision) => {
            let from = history.find(revision).await?;
            let to = history.find(head).await?;
            return Ok(Span { name: format!("commit {}", short(&from)), from, to });
        }
        Base::ServerBranch(branch) => {
            let (name, tip) = history.server_branch(branch.as_deref()).await?;
            return unmerged(history, &name, &tip, head).await;
        }
        Base::Target(revision) => {
            let tip = history.find(revision).await?;
            return unmerged(history, revision, &tip, head).await;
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
) -> Result<Span, Unknown> {
    // A CI host's test merge differs from its first parent by exactly the pull request. The base
    // commit that the host reports may be older, and would add other people's changes.
    if let Some(to) = history.local(head).await?
        && let [first, second] = &history.parents(&to).await?[..]
        && pull.head_sha.as_ref() == Some(second)
    {
        let from = history.find(first).await?;
        let name = format!("the commit that the pull request was merged onto ({})", short(&from));
        return Ok(Span { from, to, name });
    }

    let own = pull.head_sha.as_deref().or(if pull.apart_from_head { None } else { Some(head) });
    let own = own.ok_or_else(|| Unknown("the pull request's last commit is not known".into()))?;
    let named = match &pull.base_sha {
        Some(commit) => history.find(commit).await,
        None => Err(Unknown("the pull request's base is not known".into())),
    };
    let (name, tip) = match (named, &pull.base_branch) {
        (Ok(commit), branch) => (branch.clone().unwrap_or_else(|| commit.clone()), commit),
        (Err(_), Some(branch)) => history.server_branch(Some(branch)).await?,
        (Err(unknown), None) => return Err(unknown),
    };
    unmerged(history, &name, &tip, own).await
}

/// Like [`since_merge_base`], but is an error if `head` is already merged into `tip`.
async fn unmerged(
    history: &mut History<'_>,
    name: &str,
    tip: &str,
    head: &str,
) -> Result<Span, Unknown> {
    let span = since_merge_base(history, name, tip, head).await?;
    if span.from == span.to { Err(Unknown::merged_into(short(name))) } else { Ok(span) }
}

async fn since_merge_base(
    history: &mut History<'_>,
    name: &str,
    tip: &str,
    head: &str,
) -> Result<Span, Unknown> {
    let to = history.find(head).await?;
    let unrelated =
        || Unknown(format!("{} and {} have no history in common", short(name), short(head)));
    let from = history.merge_base(tip, &to).await?.ok_or_else(unrelated)?;
    let name = format!("the merge base with {} ({})", short(name), short(&from));
    Ok(Span { from, to, name })
}
