//! Names that Codecov has rules for. Its server checks few of the rules, so they are checked here.

use std::str::FromStr;

use serde::Serialize;

use crate::service::ServiceError;

const MAX_FLAG_LENGTH: usize = 45;

/// A label by which Codecov groups uploads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Flag(String);

impl FromStr for Flag {
    type Err = ServiceError;

    fn from_str(text: &str) -> Result<Self, ServiceError> {
        let rule = "a flag is 1 to 45 letters, digits, `_`, `-` and `.`";
        if !is_word(text) || text.len() > MAX_FLAG_LENGTH {
            return Err(ServiceError::Invalid(rule));
        }
        Ok(Self(text.into()))
    }
}

/// A repository's name, as `owner/name`, or with GitLab's subgroups between the two.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slug {
    owner: String,
    name: String,
}

impl Slug {
    pub(super) fn encoded(&self) -> String {
        format!("{}::::{}", self.owner.replace('/', ":::"), self.name)
    }
}

impl FromStr for Slug {
    type Err = ServiceError;

    fn from_str(text: &str) -> Result<Self, ServiceError> {
        let parts = text.rsplit_once('/').filter(|_| text.split('/').all(is_word));
        let (owner, name) = parts.ok_or(ServiceError::Invalid("expected owner/name"))?;
        Ok(Self { owner: owner.into(), name: name.into() })
    }
}

/// The kind of server that holds a repository, by Codecov's name for it, such as `github`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GitService(pub(super) &'static str);

impl FromStr for GitService {
    type Err = ServiceError;

    fn from_str(text: &str) -> Result<Self, ServiceError> {
        let rule = "expected github, github_enterprise, gitlab, gitlab_enterprise, bitbucket or \
                    bitbucket_server";
        let hosted = ["github", "gitlab", "bitbucket"].into_iter();
        let mut names =
            hosted.chain(["github_enterprise", "gitlab_enterprise", "bitbucket_server"]);
        names.find(|&name| name == text).map(Self).ok_or(ServiceError::Invalid(rule))
    }
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_follow_the_documented_rule() {
        for right in ["torch1.11", "pytest-slow", &"x".repeat(45)] {
            assert!(right.parse::<Flag>().is_ok(), "{right}");
        }
        for wrong in ["", "torch2.1+cu121", "a/b", "a,b", "a b", &"x".repeat(46)] {
            assert!(wrong.parse::<Flag>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_slug_cannot_reach_beyond_its_part_of_the_url() {
        assert_eq!("acme/ml/demo".parse::<Slug>().unwrap().encoded(), "acme:::ml::::demo");
        for wrong in ["demo", "acme/", "/demo", "acme/demo?x", "acme/demo#", "a%2f/b"] {
            assert!(wrong.parse::<Slug>().is_err(), "{wrong}");
        }
    }
}
