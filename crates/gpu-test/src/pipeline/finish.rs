//! What follows the reports of `run` and of `merge`: the uploads, which may still change the verdict,
//! and then the summary.

use std::io;
use std::path::Path;

use futures_util::future::{FutureExt, OptionFuture, join};
use gpu_test_ci::github::Step;
use gpu_test_report::{Results, Status};

use crate::base::error::{Fault, OrFail, Result};
use crate::console::Console;
use crate::context::Context;
use crate::host;
use crate::stages::cache::Caches;
use crate::stages::upload::{Uploads, artifact};
use crate::store::results_dir::RESULTS;

/// A run or a merge whose reports are written.
pub(crate) struct Finished {
    pub(crate) exit_code: u8,
    pub(crate) results: Results,
}

impl Finished {
    /// Makes the uploads, and meanwhile saves the caches if the run has passed.
    pub(crate) async fn upload(
        self,
        uploads: Option<Uploads>,
        caches: Option<Caches>,
        out: &Path,
        context: &Context,
    ) -> Result<Self> {
        let caches = caches.filter(|_| self.results.status == Status::Passed);
        if self.results.status == Status::Cancelled || (uploads.is_none() && caches.is_none()) {
            return Ok(self);
        }
        let console = &context.console;
        let sending = uploads.as_ref().map(|uploads| uploads.send(&self.results, out, console));
        let saving = caches.map(|caches| caches.save(console));
        let both = join(OptionFuture::from(sending), OptionFuture::from(saving));
        let outcome = context.cancellable(both.map(|(sent, _)| sent.unwrap_or(Ok(())))).await;
        self.amend(outcome, out, context)
    }

    /// Uploads the results of a shard for `merge`. Call this last, so that `merge` gets the verdict as
    /// the other uploads have left it.
    pub(crate) async fn upload_part(
        self,
        labels: &[String],
        out: &Path,
        context: &Context,
    ) -> Result<Self> {
        let outcome = artifact::send_part(labels, &self.results, out, context).await;
        let outcome = outcome.inspect_err(|failure| context.console.error(failure));
        self.amend(outcome, out, context)
    }

    /// Writes the reports again if the `outcome` of an upload changes the verdict.
    fn amend(self, outcome: Result<()>, out: &Path, context: &Context) -> Result<Self> {
        let (exit_code, status, reason) = match (outcome, context.cancel.exit_code()) {
            _ if self.results.status == Status::Cancelled => return Ok(self),
            (Err(failure), Some(code)) => {
                (code, Status::Cancelled, format!("{} during the uploads", failure.reason))
            }
            (Err(failure), None) if self.exit_code == 0 => {
                (failure.fault.exit_code(), Status::Error, failure.reason)
            }
            _ => return Ok(self),
        };
        let mut results = self.results;
        results.status = status;
        results.reason = Some(context.console.mask(&reason).into_owned());
        gpu_test_report::write_all(&results, out).or_fail(Fault::Infrastructure)?;
        Ok(Self { exit_code, results })
    }
}

/// Tells the CI host and the console how a run or a merge ended, and returns the exit code.
pub(crate) fn announce(outcome: Result<Finished>, out: &Path, console: &Console) -> u8 {
    let Finished { exit_code, results } = outcome.unwrap_or_else(|failure| {
        console.error(&failure);
        let mut results = Results::new(Status::Error);
        results.reason = Some(console.mask(&failure.reason).into_owned());
        Finished { exit_code: failure.fault.exit_code(), results }
    });
    if let Some(step) = host::step()
        && let Err(error) = publish(&step, &results, out)
    {
        console.warning(&format!("cannot report to GitHub: {error}"));
    }
    console.summary(&results, Some(out).filter(|out| out.join(RESULTS).exists()));
    exit_code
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
