//! The end of `run` and of `merge`: the verdict and the reports, then the uploads, which may still
//! change the verdict, and last the summary.

use std::io;
use std::path::Path;
use std::rc::Rc;

use futures_util::future::{FutureExt, OptionFuture, join};
use gpu_test_ci::github::Step;
use gpu_test_report::{Journal, Results, Status};

use super::Problems;
use crate::base::error::{Fault, OrFail, Result};
use crate::console::Console;
use crate::context::Context;
use crate::host;
use crate::stages::cache::Caches;
use crate::stages::upload::{Uploads, artifact};
use crate::store::ResultsFolder;

/// A run or a merge whose reports are written.
pub(crate) struct Finished {
    pub(crate) results: Results,
    problems: Problems,
    out: Rc<ResultsFolder>,
    /// How long the file says to keep artifacts, once [`Self::upload`] has been given its uploads.
    retention_days: Option<u32>,
}

impl Finished {
    /// Judges `results`, and writes the reports to `out`. If one cannot be written, the others say so.
    pub(crate) fn new(
        results: Results,
        mut problems: Problems,
        out: Rc<ResultsFolder>,
        console: &Console,
    ) -> Result<Self> {
        let results = problems.judge(results, console);
        let remove_journal = |()| Journal::remove(out.path()).or_fail(Fault::Infrastructure);
        let Err(failure) = out.write_reports(&results).and_then(remove_journal) else {
            return Ok(Self { results, problems, out, retention_days: None });
        };
        problems.add(&failure);
        let _ = out.write_reports(&problems.judge(results, console));
        Err(failure)
    }

    /// Makes the uploads, and meanwhile saves the caches if the run has passed.
    pub(crate) async fn upload(
        mut self,
        uploads: Option<Uploads>,
        caches: Option<Caches>,
        context: &Context,
    ) -> Result<Self> {
        self.retention_days = uploads.as_ref().and_then(|it| artifact::retention_days(&it.spec));
        let caches = caches.filter(|_| self.results.status == Status::Passed);
        if self.results.status == Status::Cancelled || (uploads.is_none() && caches.is_none()) {
            return Ok(self);
        }
        let console = &context.console;
        let sending =
            uploads.as_ref().map(|uploads| uploads.send(&self.results, &self.out, console));
        let saving = caches.map(|caches| caches.save(console));
        let both = join(OptionFuture::from(sending), OptionFuture::from(saving));
        let outcome = context.cancellable(both.map(|(sent, _)| sent.unwrap_or(Ok(())))).await;
        self.amend(outcome, context)
    }

    /// Uploads the results of a shard for `merge`. Call this last, so that `merge` gets the verdict as
    /// the other uploads have left it.
    pub(crate) async fn upload_part(self, labels: &[String], context: &Context) -> Result<Self> {
        let Self { results, out, retention_days, .. } = &self;
        let outcome =
            artifact::send_part(labels, *retention_days, results, out.path(), context).await;
        let outcome = outcome.inspect_err(|failure| context.console.error(failure));
        self.amend(outcome, context)
    }

    /// Judges the run again if `outcome`, which is an upload's, is a failure.
    fn amend(self, outcome: Result<()>, context: &Context) -> Result<Self> {
        let Some(failure) = outcome.err().filter(|_| self.results.status != Status::Cancelled)
        else {
            return Ok(self);
        };
        let Self { results, mut problems, out, retention_days } = self;
        if context.cancel.is_cancelled() {
            problems.add_cancellation(" during the uploads", context);
        } else {
            problems.add(&failure);
        }
        Ok(Self { retention_days, ..Self::new(results, problems, out, &context.console)? })
    }
}

/// Tells the CI host and the console how a run or a merge ended, and returns the exit code. `path` is
/// the results folder. `outcome` is an error if there are no reports.
pub(crate) fn announce(outcome: Result<Finished>, path: &Path, console: &Console) -> u8 {
    let (mut results, mut problems, out) = match outcome {
        Ok(Finished { results, problems, out, .. }) => (results, problems, Some(out)),
        Err(failure) => {
            console.error(&failure);
            let mut problems = Problems::default();
            problems.add(&failure);
            (problems.judge(Results::new(Status::Error), console), problems, None)
        }
    };
    if let Err(failure) = tell_host(&results, path) {
        console.error(&failure);
        problems.add(&failure);
        results = problems.judge(results, console);
        if let Some(out) = &out {
            let _ = out.write_reports(&results);
        }
        // An output that could be written must not go on saying `passed`.
        let _ = tell_host(&results, path);
    }
    console.summary(&results, out.map(|_| path));
    let code = problems.exit_code(&results);
    // The process is about to end, and freeing a large run's tests one by one takes a while.
    std::mem::forget(results);
    code
}

/// Gives the results to the GitHub step that this is, if any.
pub(crate) fn tell_host(results: &Results, out: &Path) -> Result<()> {
    let published = host::step().map_or(Ok(()), |step| publish(&step, results, out));
    published.or_fail_with(Fault::Infrastructure, "cannot report to GitHub")
}

/// Sets the outputs and the summary of a GitHub step, whether that is the Action or a `run:` step.
fn publish(step: &Step, results: &Results, out: &Path) -> io::Result<()> {
    let counts = results.counts();
    step.set_output("status", &results.status.to_string())?;
    step.set_output("run", &(results.status != Status::Skipped).to_string())?;
    step.set_output("results-dir", &std::path::absolute(out)?.to_string_lossy())?;
    step.set_output("passed", &counts.passed.to_string())?;
    step.set_output("failed", &(counts.failed + counts.errors).to_string())?;
    step.set_output("flaky", &counts.flaky.to_string())?;
    if let Some(coverage) = &results.coverage {
        step.set_output("coverage", &coverage.display)?;
    }
    step.add_summary(|room| gpu_test_report::markdown(results, room))
}
