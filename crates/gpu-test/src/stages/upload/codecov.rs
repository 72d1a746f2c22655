//! Sends coverage and test results to Codecov.

use gpu_test_ci::{Host, Job};
use gpu_test_report::Status;
use gpu_test_upload::ServiceError;
use gpu_test_upload::codecov::{Auth, Upload};

use super::codecov_target::Target;
use super::{Outcome, Source};
use crate::base::error::{Failure, Fault, Result};
use crate::base::values::CoverageReport::{Json, Lcov, Xml};
use crate::host::{self, credentials};
use crate::repository;
use crate::settings::{CodecovSettings, Phase, Service};
use crate::store::results_dir;

/// `settings` has what the flags set. The rest comes from the file.
pub(crate) async fn send(settings: CodecovSettings, source: &Source<'_>) -> Result<Outcome> {
    try_send(settings, source).await.map_err(|failure| super::failed(Service::Codecov, failure))
}

async fn try_send(mut settings: CodecovSettings, source: &Source<'_>) -> Result<Outcome> {
    let skipped = |why| super::skipped(Service::Codecov, why);
    if host::job().is_none() && credentials::codecov().is_none() {
        return Ok(Outcome::NotMade(skipped("this is no CI job and CODECOV_TOKEN is not set")));
    }
    // JSON comes last, since Codecov reads no branches from it.
    let found =
        results_dir::coverage_reports(&[Xml, Lcov, Json]).find_map(|name| source.report(name));
    if source.ran_no_test() && found.is_none() && settings.files.is_none() {
        return Ok(Outcome::NotDue(skipped("no test ran")));
    }
    source.spec.codecov(&mut settings, Phase::Final)?;
    let coverage = settings.files.take().or(found.map(|path| vec![path]));
    let has_tests = source.results.is_some_and(|results| results.tests().next().is_some());
    let mut junit = Vec::new();
    if has_tests && settings.test_results != Some(false) {
        junit.push(source.out.join(results_dir::JUNIT));
    }

    let upload = prepare(settings, source).await?;
    let reports = coverage.as_deref().unwrap_or_default();
    // Both are sent to the end, even if one of them fails.
    let (page, tests) = tokio::join!(
        async {
            if reports.is_empty() {
                Ok(None)
            } else {
                upload.send_coverage(reports, &repository::tracked_files().await).await
            }
        },
        async { if junit.is_empty() { Ok(()) } else { upload.send_test_results(&junit).await } },
    );
    let page = page.map_err(|error| failure(error, &upload.auth).prefixed("coverage"))?;
    tests.map_err(|error| failure(error, &upload.auth).prefixed("test results"))?;

    if coverage.is_none() && source.results.is_none_or(|results| results.status == Status::Passed) {
        let problem =
            format!("there is no coverage report in {} that gpu-test wrote", source.out.display());
        let hint = "measure coverage, name a report in `files`, or set `files: []` to send none";
        return Err(Failure::new(Fault::Infrastructure, problem).with_hint(hint));
    }
    let names = reports.iter().chain(&junit).filter_map(|path| path.file_name());
    let sent: Vec<_> = names.map(|name| name.to_string_lossy()).collect();
    if sent.is_empty() {
        return Ok(Outcome::NotMade(skipped("there is nothing to send")));
    }
    let page = page.map(|page| format!("; see {page}")).unwrap_or_default();
    Ok(Outcome::Sent(format!("Codecov: sent {}{page}", sent.join(", "))))
}

/// Fills in from the CI job and from git whatever `settings` leaves open.
async fn prepare(settings: CodecovSettings, source: &Source<'_>) -> Result<Upload> {
    let target = Target::find(source.results.and_then(|results| results.commit.as_deref())).await;
    let unknown = |what, hint| Failure::usage(format!("cannot tell {what}")).with_hint(hint);
    let slug = settings.slug.or_else(|| target.slug?.parse().ok());
    let slug = slug.ok_or_else(|| unknown("the repository", "set `slug`, or give --slug"))?;
    let service = settings.service.or_else(|| target.service?.parse().ok()).ok_or_else(|| {
        unknown("what server holds the repository", "set `service`, or give --service")
    })?;
    let commit = settings.commit.or(target.commit).ok_or_else(|| {
        unknown("the commit", "run in a git clone, or use `gpu-test upload codecov --commit`")
    })?;

    let mut upload = Upload::new(service, slug, commit);
    upload.url = settings.url;
    upload.flags = settings.flags.unwrap_or_default();
    upload.name = settings.name.or_else(|| default_name(source));
    upload.deadline = settings.deadline.unwrap_or(upload.deadline);
    upload.branch = settings.branch.or(target.branch);
    upload.pull_request = target.pull_request;
    upload.auth = match (credentials::codecov(), target.fork_owner) {
        (Some(token), _) => Auth::Token(token),
        // Codecov accepts an upload with no token for a branch whose name has a colon.
        (None, Some(owner)) => {
            upload.branch = Some(format!("{owner}:{}", upload.branch.unwrap_or_default()));
            Auth::Tokenless
        }
        (None, None) => {
            credentials::oidc().map_or(Auth::Tokenless, |(url, bearer)| Auth::Oidc(url, bearer))
        }
    };
    if let Some(job) = host::job() {
        describe(job, &mut upload);
    }
    Ok(upload)
}

fn default_name(source: &Source<'_>) -> Option<String> {
    let run = &host::job()?.run;
    let of_one_job = source.results.filter(|results| results.parts.is_empty());
    let label = of_one_job.and_then(|results| results.suites.first()?.job.as_deref());
    let parts = [run.workflow.as_deref(), run.job.as_deref(), label].into_iter().flatten();
    Some(parts.collect::<Vec<_>>().join(" - ")).filter(|name| !name.is_empty())
}

/// Names the CI host and the job as Codecov's own uploader does.
fn describe(job: &Job, upload: &mut Upload) {
    let node = host::non_blank_variable("CIRCLE_NODE_INDEX");
    let (service, code) = match job.host {
        Host::GitHub(_) => ("github-actions", &job.run.workflow),
        Host::GitLab => ("gitlab", &job.run.id),
        Host::Azure => ("azure_pipelines", &job.run.id),
        Host::Buildkite => ("buildkite", &job.run.id),
        Host::Jenkins => ("jenkins", &None),
        Host::CircleCi => ("circleci", &node),
        _ => return,
    };
    upload.ci_service = service.into();
    upload.ci_url.clone_from(&job.run.url);
    upload.job_code.clone_from(code);
    upload.build_code.clone_from(&job.run.id);
}

fn failure(error: ServiceError, auth: &Auth) -> Failure {
    let hint = match (&error, auth) {
        (ServiceError::Refused { status: 401 | 403, .. }, Auth::Tokenless) => {
            "set the input `codecov-token` or CODECOV_TOKEN, or give the job `id-token: write`"
        }
        (ServiceError::Refused { status: 401 | 403 | 404, .. }, _) => {
            "check that Codecov knows this repository, and that the token is for it"
        }
        (ServiceError::Read { .. }, _) => "paths start from the folder that gpu-test runs in",
        _ => "`gpu-test upload codecov` tries it again, with no tests",
    };
    Failure::of(Fault::Infrastructure, error).with_hint(hint)
}
