//! Downloads the artifacts that hold the parts of this workflow run.

use std::path::Path;

use futures_util::{StreamExt, stream};
use gpu_test_upload::Error;
use gpu_test_upload::artifact::{Artifact, Artifacts};

use super::folders::Inputs;
use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::host;
use crate::store::artifact_names::Uploader;

const CONCURRENT_DOWNLOADS: usize = 8;

/// An artifact that gpu-test has named, and that may hold a part.
struct Candidate<'a> {
    artifact: &'a Artifact,
    uploader: Uploader<'a>,
}

impl Candidate<'_> {
    /// Whether this is known to be from an earlier attempt of the job that sent `other`.
    fn precedes(&self, other: &Self) -> bool {
        if let Some((own, others)) = self.uploader.attempt.zip(other.uploader.attempt) {
            return self.uploader.job == other.uploader.job && own < others;
        }
        let times = self.artifact.created().zip(other.artifact.created());
        self.artifact.name() == other.artifact.name()
            && times.is_some_and(|(own, others)| own < others)
    }
}

/// Downloads the parts into `folder`, and adds them to `inputs`. If one download fails, the others are
/// still added before the error is returned.
///
/// Every attempt of a job is added, since the merge has to see a failure that no later pass redeems.
/// Only the latest attempt must have results that can be read.
pub(super) async fn download(folder: &Path, inputs: &mut Inputs, console: &Console) -> Result<()> {
    let cannot_list = |error| failure(error).prefixed("cannot list the run's artifacts");
    let service = &Artifacts::detect(host::variable).map_err(cannot_list)?;
    let all = service.list_all().await.map_err(cannot_list)?;
    let ours = all.iter().filter_map(|artifact| {
        Some(Candidate { artifact, uploader: Uploader::of(artifact.name())? })
    });
    let ours: Vec<_> = ours.collect();

    let downloads = ours.iter().enumerate().map(async |(index, candidate)| {
        let folder = folder.join(index.to_string());
        (candidate, service.download(candidate.artifact, &folder).await.map(|()| folder))
    });
    let mut downloads = stream::iter(downloads).buffered(CONCURRENT_DOWNLOADS);
    let mut verdict = Ok(());
    let mut with_results = Vec::new();
    let mut without_results = Vec::new();
    while let Some((candidate, outcome)) = downloads.next().await {
        let name = candidate.artifact.name();
        let is_latest = !ours.iter().any(|other| candidate.precedes(other));
        let parts_before = inputs.parts.len();
        match outcome {
            Ok(folder) if inputs.search(&folder, 0) => {
                console.notice(&format!("Downloaded artifact `{name}`"));
                with_results.push(candidate);
            }
            Ok(_) | Err(Error::Archive(_)) if !is_latest => {}
            Ok(_) => without_results.push(candidate),
            Err(error) => {
                verdict = verdict
                    .and(Err(failure(error).prefixed(format!("cannot download artifact {name}"))));
            }
        }
        for mut part in inputs.parts.split_off(parts_before) {
            part.name = name.into();
            part.origin = Some(candidate.uploader.job.into());
            if is_latest || part.results.is_ok() {
                inputs.parts.push(part);
            }
        }
    }
    for empty in without_results {
        // The artifact of an unsharded job need not hold results, if `paths` chose its files.
        if empty.uploader.attempt.is_some() || with_results.iter().any(|full| full.precedes(empty))
        {
            let name = empty.artifact.name();
            inputs.problems.push(format!("there are no results in artifact {name}"));
        }
    }
    verdict
}

fn failure(error: Error) -> Failure {
    let hint = match error {
        Error::Unavailable(_) => "download the results in an earlier step, and name them in `args`",
        _ => "run this job again",
    };
    Failure::of(Fault::Infrastructure, error).with_hint(hint)
}
