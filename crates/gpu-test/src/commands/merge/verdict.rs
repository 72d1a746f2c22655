//! Collects all that goes wrong in a merge. The first failure decides the exit code.

use std::rc::Rc;

use gpu_test_report::{Results, Source, Status};

use super::expected;
use crate::base::error::{Failure, Fault, Result};
use crate::context::Context;
use crate::pipeline::{Finished, Problems};
use crate::store::{Plan, ResultsFolder};

const MISMATCH_HINT: &str = "give `merge` all the parts of one run and no others; run a lost job \
    again; give each a `--job` where two jobs run one suite";
const NO_SUITES_HINT: &str = "it ended before it knew its suites, so no re-run can replace it; once \
    it has run again, remove its folder or leave it out";

pub(super) struct Verdict<'a> {
    context: &'a Context,
    problems: Problems,
    is_whole: bool,
}

impl<'a> Verdict<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        Self { context, problems: Problems::default(), is_whole: false }
    }

    /// Returns the value of `outcome`, or else records its failure and returns `None`.
    pub(super) fn check<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|failure| self.fail(&failure)).ok()
    }

    /// Runs `work` until it ends or a signal comes, and records its failure.
    pub(super) async fn run(&mut self, work: impl Future<Output = Result<()>>) {
        self.check(self.context.cancellable(work).await);
    }

    /// After a signal, failures are only its consequences, and are not reported.
    fn fail(&mut self, failure: &Failure) {
        if !self.context.cancel.is_cancelled() {
            self.context.console.error(failure);
            self.problems.add(failure);
        }
    }

    /// Whether every part is there, and they fit together. Their tests may have failed.
    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Merges the results. Returns them, with the indices of the sources that were used. `mismatches`
    /// are the problems that have been found with the parts so far.
    pub(super) fn join(
        &mut self,
        sources: Vec<Source>,
        plans: &[Plan],
        mut mismatches: Vec<String>,
    ) -> (Results, Vec<usize>) {
        let console = &self.context.console;
        let names: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
        let local = sources.iter().filter(|source| source.origin.is_none());
        let empty = local.filter(|source| source.results.suites.is_empty());
        let without_suites: Vec<_> = empty.map(|source| format!("{} ", source.name)).collect();
        let (mut results, used, failures) = match plans.first() {
            Some(plan) if sources.is_empty() => (results_with_no_job(plan), Vec::new(), Vec::new()),
            _ => {
                let merged = gpu_test_report::merge(sources);
                mismatches.extend(merged.mismatches);
                (merged.results, merged.used, merged.failures)
            }
        };
        for (_, name) in names.iter().enumerate().filter(|(index, _)| !used.contains(index)) {
            console.notice(&format!("Left out {name}, for a later run or a copy of it"));
        }
        for plan in plans {
            expected::add_absent_suites(plan, &mut results);
        }

        let ran_to_the_end = |status| !matches!(status, Status::Cancelled | Status::Error);
        self.is_whole = self.problems.is_empty()
            && mismatches.is_empty()
            && results.parts.iter().all(|part| ran_to_the_end(part.status));
        // One hint serves all mismatches, so it follows the last.
        let last_mismatch = mismatches.pop();
        for reason in mismatches {
            self.fail(&Failure::new(Fault::Project, reason));
        }
        if let Some(reason) = last_mismatch {
            self.fail(&Failure::new(Fault::Project, reason).with_hint(MISMATCH_HINT));
        }
        for reason in failures {
            let had_no_suites = without_suites.iter().any(|name| reason.starts_with(name));
            let failure = Failure::new(Fault::Project, reason);
            if had_no_suites {
                self.fail(&failure.with_hint(NO_SUITES_HINT));
            } else if results.errors.contains(&failure.reason) {
                self.fail(&failure);
            } else {
                console.error(&failure);
                self.problems.add_shown(failure.fault, Some(&failure.reason));
            }
        }
        (results, used)
    }

    /// Has `results` judged, and writes the reports to `out`.
    pub(super) fn finish(mut self, results: Results, out: Rc<ResultsFolder>) -> Result<Finished> {
        self.problems.add_cancellation("", self.context);
        Finished::new(results, self.problems, out, &self.context.console)
    }
}

fn results_with_no_job(plan: &Plan) -> Results {
    let mut results = Results::new(Status::Skipped);
    results.commit.clone_from(&plan.commit);
    results.reason = plan.reason.clone().or(Some("the plan has no job".into()));
    results
}
