//! All that went wrong in a merge. The first failure decides the exit code.

use gpu_test_report::{Results, Source, Status};

use super::expected;
use crate::cancel::Cancel;
use crate::console::Console;
use crate::failure::{Failure, Fault};
use crate::plan::Plan;

const MISMATCH_HINT: &str = "give `merge` all the parts of one run and no others; run a lost job \
    again; give each a `--job` where two jobs run one suite";
const NAMELESS_HINT: &str = "it ended before it knew its suites, so no re-run can replace it; once \
    it has run again, remove its folder or leave it out";

pub(super) struct Verdict {
    cancel: Cancel,
    failures: Vec<Failure>,
    is_whole: bool,
}

impl Verdict {
    pub(super) fn new(cancel: Cancel) -> Self {
        Self { cancel, failures: Vec::new(), is_whole: false }
    }

    pub(super) fn check<T>(
        &mut self,
        outcome: Result<T, Failure>,
        console: &mut Console,
    ) -> Option<T> {
        let fail = |failure: Failure| {
            if self.cancel.signal().is_none() {
                console.error(&failure.reason, failure.hint.as_deref());
                self.failures.push(failure);
            }
        };
        outcome.map_err(fail).ok()
    }

    /// Whether every part is there, and they fit together. Their tests may have failed.
    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// Returns the whole, and the indices of the sources in it. `mismatches` are those found so far.
    pub(super) fn join(
        &mut self,
        sources: Vec<Source>,
        plans: &[Plan],
        mut mismatches: Vec<String>,
        console: &mut Console,
    ) -> (Results, Vec<usize>) {
        let (mut results, mut used, mut failed) = (Results::new(Status::Skipped), vec![], vec![]);
        let is_nameless = |it: &&Source| it.results.suites.is_empty() && it.origin.is_none();
        let nameless: Vec<_> =
            sources.iter().filter(is_nameless).map(|it| format!("{} ", it.name)).collect();
        if let Some(plan) = plans.first().filter(|_| sources.is_empty()) {
            results.commit.clone_from(&plan.commit);
            results.reason = plan.reason.clone().or(Some("the plan has no job".into()));
        } else {
            let names: Vec<_> = sources.iter().map(|source| source.name.clone()).collect();
            let merged = gpu_test_report::merge(sources);
            for (_, name) in names.iter().enumerate().filter(|(it, _)| !merged.used.contains(it)) {
                console.notice(&format!("Left out {name}, for a later run or a copy of it"));
            }
            (results, used, failed) = (merged.results, merged.used, merged.failures);
            mismatches.extend(merged.mismatches);
        }
        for plan in plans {
            expected::add_skipped(plan, &mut results);
        }

        let ran_to_the_end = |status| !matches!(status, Status::Cancelled | Status::Error);
        self.is_whole = self.failures.is_empty()
            && mismatches.is_empty()
            && results.parts.iter().all(|part| ran_to_the_end(part.status));
        let hints = (1..).map(|number| (number == mismatches.len()).then(|| MISMATCH_HINT.into()));
        let failed = failed.into_iter().map(|reason| {
            let is_nameless = nameless.iter().any(|name| reason.starts_with(name));
            (reason, is_nameless.then(|| NAMELESS_HINT.into()))
        });
        for (reason, hint) in mismatches.iter().cloned().zip(hints).chain(failed) {
            self.check::<()>(Err(Failure { fault: Fault::Project, reason, hint }), console);
        }
        (results, used)
    }

    /// Gives `results` their status and reason, and returns the exit code.
    pub(super) fn pronounce(self, results: &mut Results, console: &Console) -> u8 {
        if let Some(code) = self.cancel.exit_code() {
            (results.status, results.reason) = (Status::Cancelled, self.cancel.reason());
            return code;
        }
        let Some(&Failure { fault, .. }) = self.failures.first() else { return 0 };
        let reasons: Vec<_> = self.failures.into_iter().map(|failure| failure.reason).collect();
        results.status = if fault == Fault::Project { Status::Failed } else { Status::Error };
        results.reason = Some(console.secrets().mask(&reasons.join("\n")).into_owned());
        fault as u8
    }
}
