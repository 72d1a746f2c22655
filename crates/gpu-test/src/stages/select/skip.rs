//! Applies `when-changed`, `skip-drafts` and `skip-on-os`. Whenever there is doubt, a suite runs.

use std::collections::BTreeSet;
use std::env::consts::OS;

use gpu_test_ci::Job;

use super::when_changed::Comparisons;
use crate::console::Console;
use crate::host;
use crate::settings::{SkipRule, SkipSettings};
use crate::store::Verdicts;

/// A suite that may be skipped.
pub(crate) struct Candidate<'a> {
    pub(crate) rule: &'a SkipRule,
    pub(crate) verdicts: Verdicts<'a>,
}

/// Whether a suite runs, and why.
pub(crate) enum Decision {
    Skipped(String),
    /// The suite runs because its `when-changed` calls for that, as when a changed file matches.
    Needed(String),
    /// The suite runs because nothing calls for a skip.
    Runs(&'static str),
}

impl Decision {
    /// Logs why `when-changed` makes the suite of `rule` run, if it does.
    pub(crate) fn log_match(&self, rule: &SkipRule, console: &Console) {
        if let Self::Needed(reason) = self {
            console.notice(&format!("Suite {} runs: {reason}", rule.suite));
        }
    }

    /// Whether the suite of `rule` could have run here, and is skipped all the same.
    pub(crate) fn leaves_out(&self, rule: &SkipRule) -> bool {
        self.skip_reason().is_some() && unconditional_skip(rule).is_none()
    }

    pub(crate) fn skip_reason(&self) -> Option<&str> {
        if let Self::Skipped(reason) = self { Some(reason) } else { None }
    }
}

/// The reason of a run or a plan in which all suites were skipped, for these `reasons`.
pub(crate) fn reason_for_skipping_all(reasons: &[Option<&str>]) -> Option<String> {
    let first = *reasons.first()?;
    let is_shared = reasons.iter().all(|&reason| reason == first);
    if is_shared { first.map(String::from) } else { Some("every suite was skipped".into()) }
}

/// Returns one decision for each candidate. The changed files are looked up only if a rule needs them.
pub(crate) async fn decide(
    candidates: &[Candidate<'_>],
    settings: &SkipSettings,
    console: &Console,
) -> Vec<Decision> {
    let filters = candidates.iter().flat_map(|candidate| &candidate.rule.when_changed);
    for warning in filters.flat_map(|when| when.filter.warnings()).collect::<BTreeSet<_>>() {
        console.warning(&format!("`when-changed`: {warning}"));
    }

    let filters_apply = host::job().is_some() || settings.base.is_some();
    let mut decisions = Vec::new();
    let mut open = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        decisions.push(match (unconditional_skip(candidate.rule), &candidate.rule.when_changed) {
            (Some(reason), _) => Decision::Skipped(reason),
            _ if settings.suites_are_named => Decision::Runs("it is asked for by name"),
            (_, None) => Decision::Runs("no rule skips it"),
            _ if !filters_apply => {
                Decision::Runs("`when-changed` applies only in CI, or with --base")
            }
            (_, Some(when)) => {
                open.push((index, candidate, when));
                Decision::Runs("`when-changed` skips no suite this time")
            }
        });
    }
    if open.is_empty() {
        return decisions;
    }

    let _lap = console.time("Changes");
    let has_verdicts = open.iter().any(|(_, candidate, _)| !candidate.verdicts.is_empty());
    let mut comparisons = Comparisons::new(has_verdicts, settings, console).await;
    let mut outcomes = Vec::new();
    for (index, candidate, when) in open {
        outcomes.push((index, comparisons.decide(candidate, when).await));
    }
    if let (_, Err(first)) = &outcomes[0]
        && outcomes.iter().all(|(_, outcome)| outcome.as_ref().err() == Some(first))
    {
        console.notice(&format!("No suite is skipped by `when-changed`: {first}"));
        return decisions;
    }
    for (index, outcome) in outcomes {
        decisions[index] = outcome.unwrap_or_else(Decision::Needed);
    }
    decisions
}

/// Why the suite is skipped whatever has changed, if it is.
fn unconditional_skip(rule: &SkipRule) -> Option<String> {
    let is_draft = host::job().and_then(Job::pull_request).is_some_and(|pull| pull.draft);
    if rule.skip_on_this_os {
        Some(format!("this is {OS}, which `skip-on-os` names"))
    } else if is_draft && rule.skip_drafts {
        Some("the pull request is a draft, and `skip-drafts` is set".into())
    } else {
        None
    }
}
