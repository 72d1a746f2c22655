//! What a suite's verdicts on earlier commits mean for a push.

use crate::console::Console;
use crate::repository::{Push, changes};
use crate::store::Verdicts;

/// The earlier verdict that a suite goes by.
#[derive(Debug, PartialEq)]
pub(super) enum Precedent {
    /// The history adds nothing to the usual comparison.
    None,
    /// The suite may be skipped if nothing of its own has changed since this commit.
    Passed(String),
    /// The suite has to run whatever has changed, for this reason.
    MustRun(String),
}

/// A push, with the commits that led to it.
pub(super) struct Lineage {
    pub(super) push: Push,
    /// The pushed commit and its first parents, from the newest, or why they are not known.
    commits: Result<Vec<String>, String>,
}

impl Lineage {
    pub(super) async fn of(push: Push, console: &Console) -> Self {
        Self { commits: changes::first_parents(&push, console).await, push }
    }

    pub(super) fn precedent(&self, verdicts: &Verdicts<'_>) -> Precedent {
        let Push { commit, before, trusts_before, has_named_base } = &self.push;
        let verdict = |commit: &String| verdicts.get(commit.as_str()).copied();
        let did_not_pass =
            |commit| Precedent::MustRun(format!("it did not pass on commit {commit:.10}"));
        let chain = self.commits.as_deref().unwrap_or_default();
        let mut tips = commit.iter().chain(chain.first()).chain(before);
        if let Some(failed) = tips.find(|commit| verdict(commit) == Some(false)) {
            return did_not_pass(failed);
        }

        // A pass of the pushed commit itself is left out: whoever runs a job again wants it run. After
        // a forced push the previous tip is no ancestor, and is still the latest commit before this one.
        let replaced_tip = before.iter().filter(|before| !chain.contains(before));
        let mut earlier = replaced_tip.chain(chain.iter().skip(1));
        match (earlier.find_map(|commit| Some((commit, verdict(commit)?))), &self.commits) {
            (Some((commit, true)), _) if !has_named_base => Precedent::Passed(commit.clone()),
            (Some((commit, false)), _) if *trusts_before => did_not_pass(commit),
            (None, Err(reason)) if *trusts_before && !verdicts.is_empty() => Precedent::MustRun(
                format!("its last verdict on this branch is not known: {reason}"),
            ),
            _ => Precedent::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A push of `d` and `c` onto `b`, which follows `a`. In `verdicts`, a capital letter failed.
    fn precedent(trusts_before: bool, commits: Option<&str>, verdicts: &str) -> String {
        let (commit, before) = (Some("d".into()), Some("b".into()));
        let push = Push { commit, before, trusts_before, has_named_base: false };
        let commits = commits.map(|names| names.chars().map(String::from).collect());
        let lineage = Lineage { push, commits: commits.ok_or("no server".into()) };
        let names = ["a", "b", "c", "d", "x"].into_iter();
        let known = names.filter(|name| verdicts.to_lowercase().contains(name));
        match lineage.precedent(&known.map(|name| (name, verdicts.contains(name))).collect()) {
            Precedent::None => "none".into(),
            Precedent::Passed(commit) => commit,
            Precedent::MustRun(_) => "run".into(),
        }
    }

    #[test]
    fn the_nearest_verdict_decides() {
        // The verdicts, and what they mean on the default branch and on another.
        for (verdicts, on_default, on_other) in [
            ("", "none", "none"),
            ("X", "none", "none"),
            ("d", "none", "none"),
            ("a", "a", "a"),
            ("Ab", "b", "b"),
            ("abc", "c", "c"),
            ("A", "run", "none"),
            ("bC", "run", "none"),
            ("aB", "run", "run"),
            ("bD", "run", "run"),
        ] {
            assert_eq!(precedent(true, Some("dcba"), verdicts), on_default, "{verdicts}");
            assert_eq!(precedent(false, Some("dcba"), verdicts), on_other, "{verdicts}");
        }
    }

    #[test]
    fn without_the_ancestors_only_the_previous_tip_can_vouch() {
        for (verdicts, expected) in [("", "none"), ("Ab", "b"), ("a", "run"), ("A", "run")] {
            assert_eq!(precedent(true, None, verdicts), expected, "{verdicts}");
        }
    }
}
