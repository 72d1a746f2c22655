//! Lists changes with GitHub's API, and rejects a list that may be incomplete.

mod api;
mod contents;
mod entry;

use std::fmt;

use serde::Deserialize;

use self::api::Api;
use self::entry::Entry;
use crate::answer::{File, List, Unknown};
use crate::revisions::{Base, Head, PullRequest, server_name, short};

/// A repository on github.com or GitHub Enterprise Server.
#[derive(Clone)]
pub struct GitHub {
    api_url: String,
    repository: String,
    token: Option<String>,
}

impl GitHub {
    /// `api_url` is like `https://api.github.com` or `https://example.com/api/v3`, and
    /// `repository` is `owner/name`. A private repository needs a token that can read its
    /// contents and pull requests.
    pub fn new(api_url: &str, repository: &str, token: Option<&str>) -> Self {
        let token = token.map(str::trim).filter(|token| !token.is_empty()).map(String::from);
        Self { api_url: api_url.trim_end_matches('/').into(), repository: repository.into(), token }
    }
}

impl fmt::Debug for GitHub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GitHub({} at {})", self.repository, self.api_url)
    }
}

/// GitHub truncates its lists of files at these lengths, without saying so.
const MAX_PULL_REQUEST_FILES: usize = 3000;
const MAX_COMPARISON_FILES: usize = 300;

#[derive(Deserialize)]
struct Commit {
    sha: String,
    #[serde(default)]
    parents: Vec<Commit>,
}

#[derive(Deserialize)]
struct Comparison {
    #[serde(default)]
    status: String,
    files: Vec<Entry>,
}

pub(crate) async fn list(
    github: &GitHub,
    base: &Base,
    head: &Head,
    note: &mut dyn FnMut(&str),
) -> Result<List, Unknown> {
    let head = head.outside_clone();
    let (from, to) = match base {
        Base::PullRequest(pull @ PullRequest { number: Some(number), .. }) => {
            note(&format!("Asking GitHub for the files of pull request {number}"));
            return pull_request(&Api::new(github)?, *number, pull.changed_files).await;
        }
        Base::PullRequest(pull) => (
            pull.base_sha.as_deref().or(pull.base_branch.as_deref()),
            pull.head_sha.as_deref().or(head.filter(|_| !pull.apart_from_head)),
        ),
        Base::Revision(name)
        | Base::Target(name)
        | Base::Exactly(name)
        | Base::ServerBranch(Some(name)) => (Some(name.as_str()), head),
        Base::DefaultBranch | Base::ServerBranch(None) => (None, head),
    };
    let (Some(from), Some(to)) = (from.and_then(name_on_github), to.and_then(name_on_github))
    else {
        return Err(Unknown("GitHub can only compare named branches, tags and commits".into()));
    };
    note(&format!("Asking GitHub to compare {} with {}", short(to), short(from)));
    compare(&Api::new(github)?, base, from, to).await
}

/// Follows the first parents through the `count` newest ancestors of the head.
pub(crate) async fn first_parents(
    github: &GitHub,
    head: &Head,
    count: u32,
    note: &mut dyn FnMut(&str),
) -> Result<Vec<String>, Unknown> {
    let head = head.outside_clone().and_then(name_on_github);
    let head = head.ok_or_else(|| Unknown("GitHub can only list a named commit's past".into()))?;
    note(&format!("Asking GitHub for the commits before {}", short(head)));
    let route = format!("commits?sha={}&per_page={count}", api::encode(head));
    let commits: Vec<Commit> = Api::new(github)?.get(&route).await?.body;
    let chain = std::iter::successors(commits.first(), |commit| {
        let parent = commit.parents.first()?;
        commits.iter().find(|listed| listed.sha == parent.sha)
    });
    Ok(chain.take(commits.len()).map(|commit| commit.sha.clone()).collect())
}

/// GitHub's name for a revision, unless it means something only in the clone, as `HEAD~1` does.
fn name_on_github(revision: &str) -> Option<&str> {
    let is_local = revision.ends_with("HEAD") || revision.contains(['~', '^', '@', ':']);
    let is_nothing = revision.bytes().all(|byte| byte == b'0') || revision.contains("..");
    if is_local || is_nothing { None } else { Some(server_name(revision)) }
}

async fn pull_request(api: &Api, number: u64, expected: Option<u64>) -> Result<List, Unknown> {
    let too_many = || truncated(MAX_PULL_REQUEST_FILES, "a pull request");
    if expected.is_some_and(|count| count > MAX_PULL_REQUEST_FILES as u64) {
        return Err(too_many());
    }
    let mut files: Vec<File> = Vec::new();
    // Ask for pages by number: following a reply's links could send the token elsewhere.
    for page in 1.. {
        let route = format!("pulls/{number}/files?per_page=100&page={page}");
        let reply = api.get::<Vec<Entry>>(&route).await?;
        let is_last = !reply.has_next || reply.body.is_empty();
        files.extend(reply.body.into_iter().map(File::from));
        if is_last || files.len() >= MAX_PULL_REQUEST_FILES {
            break;
        }
    }
    match expected {
        None if files.len() >= MAX_PULL_REQUEST_FILES => Err(too_many()),
        Some(count) if count != files.len() as u64 => Err(Unknown(format!(
            "GitHub lists {} files for pull request {number}, which had {count} when the job began",
            files.len()
        ))),
        _ => Ok(List::new(files, format!("the base of pull request {number}, by GitHub's API"))),
    }
}

async fn compare(api: &Api, base: &Base, from: &str, to: &str) -> Result<List, Unknown> {
    // Only the commits are paginated, and they are not needed. The first page has all the files.
    let route = format!("compare/{}...{}?per_page=1", api::encode(from), api::encode(to));
    let Comparison { status, files } = api.get(&route).await?.body;
    let from = short(from);
    let name = match (base, status.as_str()) {
        (Base::Exactly(_), "behind" | "diverged") => {
            let reason = format!("GitHub cannot compare with {from}, which is no ancestor");
            return Err(Unknown(reason));
        }
        (
            Base::ServerBranch(_) | Base::Target(_) | Base::PullRequest(_),
            "behind" | "identical",
        ) => {
            return Err(Unknown::merged_into(from));
        }
        (Base::Exactly(_), _) => format!("commit {from}, by GitHub's API"),
        _ => format!("the merge base with {from}, by GitHub's API"),
    };
    if files.len() >= MAX_COMPARISON_FILES {
        return Err(truncated(MAX_COMPARISON_FILES, "a comparison"));
    }
    Ok(List::new(files.into_iter().map(File::from).collect(), name))
}

fn truncated(limit: usize, what: &str) -> Unknown {
    Unknown(format!("GitHub lists at most {limit} files of {what}, so its list may be cut off"))
}
