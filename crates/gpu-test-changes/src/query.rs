//! A query for changes, which tries git and GitHub in turn.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpu_test_git::Git;

use crate::answer::{Changes, Unknown};
use crate::github::{self, GitHub};
use crate::{Base, Head, git};

/// A comparison of a base with a head.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Query {
    /// A handle for any folder of the clone, with the credentials and limits for fetching from
    /// `origin`. A query may fetch commits and deepen a shallow clone, but it changes no ref and no
    /// working file.
    pub git: Git,
    /// What to compare with.
    pub base: Base,
    /// What to compare.
    pub head: Head,
    /// The repository on GitHub, whose API is used if git cannot list the changes.
    pub github: Option<GitHub>,
}

/// How far [`Query::first_parents`] looks back. GitHub's API lists this many commits in one reply.
const MAX_ANCESTORS: u32 = 100;

enum Source<'a> {
    Git,
    GitHub(&'a GitHub),
}

impl Query {
    /// Creates a query that uses only git.
    pub fn new(git: Git, base: Base, head: Head) -> Self {
        Self { git, base, head, github: None }
    }

    /// Lists the changes. `note` is called with a progress line before each slow step.
    pub async fn ask(&self, mut note: impl FnMut(&str)) -> Changes {
        let mut sources = vec![Source::Git];
        sources.extend(self.github.as_ref().map(Source::GitHub));
        // If the clone does not have the pull request, one API request is quicker than a fetch.
        if matches!(&self.base, Base::PullRequest(pull) if pull.apart_from_head) {
            sources.reverse();
        }
        let mut reasons = Vec::new();
        for source in sources {
            let listed = match source {
                Source::Git => git::list(&self.git, &self.base, &self.head, &mut note).await,
                Source::GitHub(api) => github::list(api, &self.base, &self.head, &mut note).await,
            };
            match listed {
                Ok(list) => return Changes::Known(list),
                Err(Unknown(reason)) => reasons.push(reason),
            }
        }
        reasons.dedup();
        Changes::Unknown(reasons.join("; "))
    }

    /// The id of the commit that the head is compared with, or why that is not known. This uses only git.
    #[doc(hidden)]
    pub async fn base_commit(&self, mut note: impl FnMut(&str)) -> Result<String, String> {
        let commit = git::base_commit(&self.git, &self.base, &self.head, &mut note).await;
        commit.map_err(|Unknown(reason)| reason)
    }

    /// Lists the ids of the head, its first parent and so on, for about the last 100 commits. The
    /// error says why they are not known.
    #[doc(hidden)]
    pub async fn first_parents(&self, mut note: impl FnMut(&str)) -> Result<Vec<String>, String> {
        let by_git = git::first_parents(&self.git, &self.head, MAX_ANCESTORS, &mut note).await;
        match (by_git, &self.github) {
            (Err(Unknown(of_git)), Some(api)) => {
                let by_api = github::first_parents(api, &self.head, MAX_ANCESTORS, &mut note).await;
                by_api.map_err(|Unknown(of_api)| format!("{of_git}; {of_api}"))
            }
            (by_git, _) => by_git.map_err(|Unknown(reason)| reason),
        }
    }

    /// Lists the numbers of the added and modified lines, by absolute path, in the files that match
    /// a git glob such as `**/*.py`. The error says why they are not known.
    ///
    /// This uses only git, and the head must be the commit that is checked out.
    #[doc(hidden)]
    pub async fn lines(
        &self,
        glob: &str,
        mut note: impl FnMut(&str),
    ) -> Result<BTreeMap<PathBuf, Vec<u32>>, String> {
        let lines = git::lines(&self.git, &self.base, &self.head, glob, &mut note).await;
        lines.map_err(|Unknown(reason)| reason)
    }
}
