//! Reads typed values from a CI host's environment variables.

use std::path::PathBuf;

/// Looks up variables. An empty one counts as unset, since hosts use both for "no value".
pub(super) struct Variables<'a>(pub(super) &'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    pub(super) fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|value| !value.is_empty())
    }

    pub(super) fn is_true(&self, name: &str) -> bool {
        self.text(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    pub(super) fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    pub(super) fn commit(&self, name: &str) -> Option<String> {
        commit_id(&self.text(name)?)
    }

    pub(super) fn branch(&self, name: &str) -> Option<String> {
        let value = self.text(name)?;
        Some(value.strip_prefix("refs/heads/").unwrap_or(&value).into())
    }
}

/// Validates a full commit id. Hosts write "no commit" as zeros, and Buildkite may write `HEAD`.
pub(super) fn commit_id(text: &str) -> Option<String> {
    let is_id = matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_zero = text.bytes().all(|byte| byte == b'0');
    if is_id && !is_zero { Some(text.to_ascii_lowercase()) } else { None }
}
