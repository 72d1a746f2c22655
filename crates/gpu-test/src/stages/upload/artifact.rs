//! Uploads GitHub artifacts: the one that `upload.artifact` asks for, and a shard's results.

use std::env;
use std::path::Path;
use std::time::Duration;

use gpu_test_report::Results;
use gpu_test_upload::artifact::{Artifacts, Upload, Uploaded};
use gpu_test_upload::{Error, Folders};
use indicatif::DecimalBytes;

use super::{Outcome, ResultsKind, Source, skipped};
use crate::base::error::{Failure, Fault, Result};
use crate::base::paths::OWN_FILES;
use crate::base::{values, words};
use crate::context::Context;
use crate::host;
use crate::settings::{ArtifactSettings, Phase, Service, UploadSpec};
use crate::store::OwnFiles;
use crate::store::artifact_names::{self, FILES_PREFIX, MERGE_PREFIX, RUN_PREFIX};

/// GitHub kills a cancelled step after 7 s. The upload of a shard's results gets this much of that.
const TIME_AFTER_CANCEL: Duration = Duration::from_secs(2);
/// How the service says that the storage is full.
const QUOTA_PHRASES: [&str; 2] = ["insufficient usage", "storage quota"];

/// Fails for a name or a pattern that GitHub would refuse. Nothing is read or sent.
pub(super) fn validate(spec: &UploadSpec) -> Result<()> {
    let mut settings = ArtifactSettings::default();
    spec.artifact(&mut settings, Phase::BeforeSetup)?;
    let name = settings.name.as_deref().unwrap_or(RUN_PREFIX);
    let paths = settings.paths.as_deref().unwrap_or_default();
    Upload::new(name, paths, &Folders::new(".", env::home_dir())).map(drop).map_err(failure)
}

/// Uploads the artifact that the file asks for.
pub(super) async fn send_configured(source: &Source<'_>) -> Result<Outcome> {
    let mut settings = ArtifactSettings::default();
    // The file's `paths` name what tests leave behind, and the machine that merges has none of that.
    if matches!(source.kind, ResultsKind::Merged { .. }) {
        settings.paths = Some(Vec::new());
    }
    send(settings, source).await
}

/// `settings` has what the flags set. The rest comes from the file.
pub(crate) async fn send(mut settings: ArtifactSettings, source: &Source<'_>) -> Result<Outcome> {
    // After a failed set-up its log is worth uploading, even without a name that set-up was to provide.
    let phase = if source.ran_no_test() { Phase::BeforeSetup } else { Phase::Final };
    source.spec.artifact(&mut settings, phase)?;
    let mut labels = Vec::new();
    if let Some(suite) = source.results.and_then(|results| results.suites.first()) {
        let all = [&suite.job, &suite.platform, &suite.device, &suite.shard];
        labels.extend(all.into_iter().flatten().cloned());
    }
    let (prefix, labels) = match source.kind {
        ResultsKind::WholeRun => (RUN_PREFIX.into(), labels),
        ResultsKind::Part if settings.paths.as_ref().is_none_or(Vec::is_empty) => {
            let why = "`merge` uploads the results of all parts";
            return Ok(Outcome::NotDue(skipped(Service::Artifact, why)));
        }
        // All parts read the same `name`, and only one of them could have it. So it becomes a prefix.
        ResultsKind::Part => (settings.name.take().unwrap_or(FILES_PREFIX.into()), labels),
        ResultsKind::Merged { .. } => (MERGE_PREFIX.into(), Vec::new()),
    };
    upload(&settings, &artifact_names::default(&prefix, &labels), source.out).await
}

/// Uploads the results of a shard or a planned job, for `merge` to find. This is tried even after a
/// signal, so that `merge` can tell a cancelled part from a lost one.
pub(crate) async fn send_part(
    labels: &[String],
    retention_days: Option<u32>,
    results: &Results,
    out: &Path,
    context: &Context,
) -> Result<()> {
    let name =
        artifact_names::default(&artifact_names::part_prefix(results.attempt.unwrap_or(1)), labels);
    let settings = ArtifactSettings { retention_days, ..ArtifactSettings::default() };
    let uploading = Box::pin(upload(&settings, &name, out));
    let outcome = if context.cancel.is_cancelled() {
        let Ok(outcome) = tokio::time::timeout(TIME_AFTER_CANCEL, uploading).await else {
            return Ok(());
        };
        outcome
    } else {
        context.cancellable(uploading).await
    };
    match outcome? {
        // On GitHub Enterprise Server, a later step has to upload the folder.
        Outcome::NotMade(line) | Outcome::NothingMatched(line) => {
            let needs = format!("`merge` needs {}, with its hidden files", out.display());
            context.console.warning(&format!("{line}; {needs}"));
        }
        outcome => outcome.show(&context.console),
    }
    Ok(())
}

async fn upload(settings: &ArtifactSettings, default_name: &str, out: &Path) -> Result<Outcome> {
    let sending = async {
        let upload = prepare(settings, settings.name.as_deref().unwrap_or(default_name), out)?;
        let mut service = Artifacts::detect(host::variable)?;
        if let Some(limit) = values::limit(settings.stall_limit) {
            service = service.stall_limit(limit);
        }
        match service.upload(&upload).await {
            // A reusable workflow or a composite action gets the same default name at each call.
            Err(Error::NameTaken(_)) if settings.name.is_none() => {
                let other_name = artifact_names::instead_of(default_name);
                service.upload(&prepare(settings, &other_name, out)?).await
            }
            outcome => outcome,
        }
    };
    match sending.await {
        Ok(uploaded) => Ok(Outcome::Sent(describe(&uploaded))),
        Err(error @ Error::Unavailable(_)) => {
            Ok(Outcome::NotMade(format!("No artifact is uploaded: {error}")))
        }
        Err(error @ Error::NoFiles(_)) => {
            Ok(Outcome::NothingMatched(format!("no artifact is uploaded: {error}")))
        }
        Err(error) => Err(failure(error)),
    }
}

/// Whether the artifact is of files that the user names, and not of the results.
pub(super) fn has_paths(spec: &UploadSpec) -> bool {
    let mut settings = ArtifactSettings::default();
    // `validate` has seen to the errors.
    let _ = spec.artifact(&mut settings, Phase::BeforeSetup);
    settings.paths.is_some_and(|paths| !paths.is_empty())
}

/// How many days the file says to keep artifacts.
pub(crate) fn retention_days(spec: &UploadSpec) -> Option<u32> {
    let mut settings = ArtifactSettings::default();
    // The upload of the configured artifact reports the errors.
    let _ = spec.artifact(&mut settings, Phase::BeforeSetup);
    settings.retention_days
}

/// With no `paths` the artifact is what gpu-test has written to `out`.
fn prepare(settings: &ArtifactSettings, name: &str, out: &Path) -> Result<Upload, Error> {
    let mut upload = match settings.paths.as_deref().unwrap_or_default() {
        [] => {
            let mut files = OwnFiles::read(out).list_unchanged();
            if out.join(OWN_FILES).symlink_metadata().is_ok_and(|it| it.is_file()) {
                files.push(OWN_FILES.into());
            }
            Upload::of_files(name, out, files.into_iter().map(Into::into).collect())?
        }
        paths => Upload::new(name, paths, &Folders::new(".", env::home_dir()))?,
    };
    upload.retention_days = settings.retention_days;
    Ok(upload)
}

fn describe(Uploaded { name, files, size, renamed, .. }: &Uploaded) -> String {
    let files = words::count(*files, "file");
    let line = format!("Uploaded artifact `{name}`: {files}, {}", DecimalBytes(*size));
    let Some(example) = renamed.first() else { return line };
    format!("{line}; {} renamed to suit GitHub, such as {example}", renamed.len())
}

fn failure(error: Error) -> Failure {
    let failure = match error {
        Error::Invalid { .. } => Failure::of(Fault::Usage, error),
        Error::NameTaken(_) => Failure::of(Fault::Usage, error).with_hint(
            "all jobs of a run share the names; add the matrix values, or leave the name out",
        ),
        Error::Service { ref problem, .. }
            if QUOTA_PHRASES.iter().any(|it| problem.contains(it)) =>
        {
            Failure::of(Fault::Infrastructure, error).with_hint(
                "the storage quota for artifacts is used up: delete some, and lower \
                 `upload.artifact.retention`; GitHub may take hours to count again",
            )
        }
        _ => Failure::of(Fault::Infrastructure, error),
    };
    failure.prefixed("cannot upload the artifact")
}
