//! Whether each suite passed on the commits that ran most recently.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use gpu_test_report::{Outcome, Results, Status, Suite, Test};
use serde::{Deserialize, Serialize};

use super::Key;
use crate::base::digest;
use crate::host;
use crate::store::NOT_RUN;

const MAX_COMMITS: usize = 200;

/// Whether one suite passed, by the commit's id. A commit on which it did not run is absent.
pub(crate) type Verdicts<'a> = HashMap<&'a str, bool>;

/// The labels of a job and of its device.
pub(super) type Labels<'a> = (Option<&'a str>, Option<&'a str>);

/// The commits, from the one that was first recorded.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Commits(Vec<Commit>);

#[derive(Serialize, Deserialize)]
struct Commit {
    commit: String,
    suites: Vec<SuiteVerdict>,
}

#[derive(Serialize, Deserialize)]
struct SuiteVerdict {
    #[serde(flatten)]
    subject: Subject,
    passed: bool,
    /// When the run ended, in milliseconds since 1970.
    ended: u64,
    /// For a failure, the digest of [`what_ran`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ran: Option<String>,
}

/// A suite, and where it ran. A pass on one kind of machine says nothing about another.
#[derive(PartialEq, Serialize, Deserialize)]
struct Subject {
    name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    platform: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    /// Another file may define another suite of this name, whose pass must not replace a failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    config: Option<String>,
    /// The [`ci_job`] that ran the suite. A merge has none, since it speaks for all of its jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ci_job: Option<String>,
}

impl Commits {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A failure counts wherever it happened. A pass counts only if it was this CI job's or a merge's,
    /// and had this `config` and these `labels`; a plan has none to give.
    pub(super) fn verdicts(
        &self,
        key: Key<'_>,
        config: Option<&str>,
        labels: Option<Labels<'_>>,
    ) -> Verdicts<'_> {
        let own_job = ci_job();
        let mut verdicts = Verdicts::new();
        for Commit { commit, suites } in &self.0 {
            for SuiteVerdict { subject, passed, .. } in suites {
                let Subject { name, platform, variant, job, device, ci_job, .. } = subject;
                let is_own = (ci_job.is_none() || *ci_job == own_job)
                    && subject.config.as_deref() == config
                    && labels.is_none_or(|labels| labels == (job.as_deref(), device.as_deref()));
                // A planned suite that never reported has no variant, and has failed for them all.
                let is_variant = variant.as_deref() == key.2 || (variant.is_none() && !passed);
                let is_suite = (platform.as_deref(), name.as_str()) == (key.0, key.1) && is_variant;
                if is_suite && (is_own || !passed) {
                    *verdicts.entry(commit).or_insert(true) &= passed;
                }
            }
        }
        verdicts
    }

    pub(super) fn record(&mut self, results: &Results) {
        let Some(commit) = results.commit.as_ref().filter(|_| has_verdicts(results)) else {
            return;
        };
        let index = self.0.iter().position(|known| known.commit == *commit).unwrap_or_else(|| {
            self.0.push(Commit { commit: commit.clone(), suites: Vec::new() });
            self.0.len() - 1
        });
        let recorded = &mut self.0[index].suites;
        let (began, ended) = last_start_and_end(results);
        for (suite, passed) in suite_verdicts(results) {
            let ran = what_ran(suite);
            let is_other = |old: &SuiteVerdict| old.ran.is_some() && old.ran != ran;
            let subject = Subject::of(suite, results);
            let new = SuiteVerdict { subject, passed, ended, ran: ran.clone().filter(|_| !passed) };
            let has_skips = suite.tests.iter().any(|test| test.outcome == Outcome::Skipped)
                || !results.coverage_notes.unjudged().is_empty();
            match recorded.iter_mut().find(|old| old.subject == new.subject) {
                // A run that began before the failed one ended, or ran something else, is another job,
                // and no re-run. And a re-run may have skipped the very test or threshold that failed.
                Some(old) if !old.passed && (began < old.ended || is_other(old) || has_skips) => {}
                Some(old) => *old = new,
                None => recorded.push(new),
            }
        }
        self.0.drain(..self.0.len().saturating_sub(MAX_COMMITS));
    }
}

impl Subject {
    fn of(suite: &Suite, results: &Results) -> Self {
        Self {
            name: suite.name.clone(),
            platform: suite.platform.clone(),
            variant: suite.variant.clone(),
            job: suite.job.clone(),
            device: suite.device.clone(),
            config: suite.config.clone(),
            ci_job: ci_job().filter(|_| results.parts.is_empty()),
        }
    }
}

/// A digest of the suite's tests, the versions that they ran with, and the flags.
/// Returns `None` if the suite never began.
fn what_ran(suite: &Suite) -> Option<String> {
    let cases = suite.tests.iter().filter(|test| test.is_case());
    let ids: BTreeSet<_> = cases.map(|test| test.id.as_str()).collect();
    let versions = suite.versions.iter().map(|version| version.version.as_str());
    (!suite.tests.is_empty())
        .then(|| digest::brief(ids.into_iter().chain(versions).chain(suite.request.as_deref())))
}

/// The names of the workflow, the job and, on GitHub, the step that this process runs in.
fn ci_job() -> Option<String> {
    let run = &host::job()?.run;
    let names = [run.workflow.clone(), run.job.clone(), host::variable("GITHUB_ACTION")];
    let names: Vec<_> = names.into_iter().flatten().collect();
    if names.is_empty() { None } else { Some(names.join("/")) }
}

pub(super) fn has_verdicts(results: &Results) -> bool {
    results.commit.is_some() && suite_verdicts(results).next().is_some()
}

/// Each suite that passed whole, or did not pass. A skip, or a pass of a part, is neither.
fn suite_verdicts(results: &Results) -> impl Iterator<Item = (&Suite, bool)> {
    // If a run is red outside its suites, as for its coverage, none of them can vouch for it.
    let is_unexplained = !results.status.is_green()
        && (!results.errors.is_empty() || !results.suites.iter().any(did_not_pass));
    results.suites.iter().filter_map(move |suite| {
        let has_run = suite.status == Status::Passed;
        let only_skips = !suite.tests.is_empty()
            && suite.tests.iter().all(|test| test.outcome == Outcome::Skipped);
        if did_not_pass(suite) || (has_run && is_unexplained) {
            Some((suite, false))
        } else if has_run && suite.as_committed && !only_skips {
            Some((suite, true))
        } else {
            None
        }
    })
}

fn did_not_pass(suite: &Suite) -> bool {
    match suite.status {
        Status::Passed => suite.tests.iter().any(Test::fails),
        // `fail-fast` skips the suites after a failure, although they were due.
        Status::Skipped => suite.reason.as_ref().is_some_and(|why| why.starts_with(NOT_RUN)),
        _ => true,
    }
}

/// When the last job of `results` began and when the last one ended, in milliseconds since 1970.
fn last_start_and_end(results: &Results) -> (u64, u64) {
    let millis = |seconds: f64| {
        let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
    };
    let of_parts = results.parts.iter().map(|part| (part.started, part.duration));
    let mut began = 0;
    let mut ended = 0;
    for (started, duration) in of_parts.chain([(results.started, results.duration)]) {
        let started = started.unwrap_or_default();
        began = began.max(millis(started));
        ended = ended.max(millis(started + duration));
    }
    (began, ended)
}
