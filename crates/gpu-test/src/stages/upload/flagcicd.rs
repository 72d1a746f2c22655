//! Posts a coverage report to a FlagCICD server.

use gpu_test_ci::Job;
use gpu_test_coverage::Format;
use gpu_test_upload::ServiceError;
use gpu_test_upload::flagcicd::Upload;

use super::{Outcome, Source, skipped};
use crate::base::error::{Failure, Fault, Result};
use crate::host::{self, credentials};
use crate::settings::{FlagcicdSettings, Phase, Service};

const NO_REPORT_HINT: &str = "have coverage reported as JSON, or name a report in `file`";

/// `settings` has what the flags set. The rest comes from the file.
pub(crate) async fn send(settings: FlagcicdSettings, source: &Source<'_>) -> Result<Outcome> {
    try_send(settings, source).await.map_err(|failure| super::failed(Service::Flagcicd, failure))
}

async fn try_send(mut settings: FlagcicdSettings, source: &Source<'_>) -> Result<Outcome> {
    let default_file = source.report(Format::Json.file_name());
    if source.ran_no_test() && default_file.is_none() && settings.file.is_none() {
        return Ok(Outcome::NotDue(skipped(Service::Flagcicd, "no test ran")));
    }
    source.spec.flagcicd(&mut settings, Phase::Final)?;
    let job = host::job();
    let pull_request = job.and_then(Job::pull_request);
    let Some((user_id, token)) = credentials::flagcicd() else {
        let problem = "FLAGCICD_USER_ID is not set";
        // Neither a laptop nor a fork's job has the repository's secrets.
        if job.is_none() || pull_request.is_some_and(|request| request.from_fork) {
            return Ok(Outcome::NotMade(skipped(Service::Flagcicd, problem)));
        }
        return Err(Failure::usage(problem).with_hint("set it in the step's `env`"));
    };

    let url = settings.url.expect("in the final phase, settings with no URL are refused");
    let Some(file) = settings.file.or(default_file) else {
        let problem =
            format!("there is no coverage.json in {} that gpu-test wrote", source.out.display());
        return Err(Failure::new(Fault::Infrastructure, problem).with_hint(NO_REPORT_HINT));
    };
    let mut upload = Upload::new(url, user_id, file);
    let run = job.map(|job| job.run.clone()).unwrap_or_default();
    upload.token = token;
    upload.name = settings.name;
    upload.file_format = settings.file_format.unwrap_or(upload.file_format);
    upload.file_type = settings.file_type.unwrap_or(upload.file_type);
    upload.project =
        settings.project.or_else(|| Some(job?.github()?.name.clone())).unwrap_or_default();
    upload.job = settings.job.or(run.job).unwrap_or_default();
    upload.workflow = run.workflow.unwrap_or_default();
    upload.run = run.id.unwrap_or_default();
    upload.pull_request = pull_request.and_then(|request| request.number);
    upload.deadline = settings.deadline.unwrap_or(upload.deadline);
    upload.send().await.map_err(failure)?;
    Ok(Outcome::Sent(format!("FlagCICD: sent {}", upload.file.display())))
}

fn failure(error: ServiceError) -> Failure {
    let hint = match error {
        ServiceError::Read { .. } => NO_REPORT_HINT,
        ServiceError::Refused { status: 401 | 403, .. } => {
            "check FLAGCICD_USER_ID and FLAGCICD_TOKEN"
        }
        ServiceError::Refused { status: 300..=399 | 404 | 405, .. } => {
            "check the URL, down to its last `/`; redirects are not followed"
        }
        _ => "`gpu-test upload flagcicd` tries it again, with no tests",
    };
    Failure::of(Fault::Infrastructure, error).with_hint(hint)
}
