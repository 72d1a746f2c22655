//! What follows the reports, and may yet change the run's verdict.

use std::path::Path;

use gpu_test_report::{Results, Status};

use crate::cancel::Cancel;
use crate::console::Console;
use crate::failure::{Failure, Fault};
use crate::upload::stage::Uploads;

/// Takes the exit code and the results as they were reported, and returns them as they end.
pub(super) async fn deliver(
    (code, mut results): (u8, Results),
    uploads: Option<Uploads<'_>>,
    out: &Path,
    cancel: &Cancel,
    console: &mut Console,
) -> Result<(u8, Results), Failure> {
    let Some(uploads) = uploads.filter(|_| results.status != Status::Cancelled) else {
        return Ok((code, results));
    };
    let outcome = cancel.guard(Box::pin(uploads.send(&results, out, console))).await;
    let (code, status, reason) = match (outcome, cancel.exit_code()) {
        (Err(failure), Some(code)) => {
            (code, Status::Cancelled, format!("{} during the uploads", failure.reason))
        }
        (Err(failure), None) if code == 0 => (failure.fault as u8, Status::Error, failure.reason),
        _ => return Ok((code, results)),
    };
    results.status = status;
    results.reason = Some(console.secrets().mask(&reason).into_owned());
    let written = gpu_test_report::write_all(&results, out);
    written.map_err(|error| Failure::of(Fault::Infrastructure, error))?;
    Ok((code, results))
}
