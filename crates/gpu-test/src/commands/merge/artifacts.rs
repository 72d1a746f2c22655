//! Downloads the artifacts that hold the parts of this workflow run.

use std::collections::HashMap;
use std::path::Path;

use futures_util::{StreamExt, stream};
use gpu_test_upload::Error;
use gpu_test_upload::artifact::Artifacts;

use super::folders::Inputs;
use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::host;
use crate::store::artifact_names::Uploader;

const CONCURRENT_DOWNLOADS: usize = 8;

/// Downloads the parts into `folder`, and adds them to `inputs`. If one download fails, the others are
/// still added before the error is returned.
pub(super) async fn download(folder: &Path, inputs: &mut Inputs, console: &Console) -> Result<()> {
    let cannot_list = |error| failure(error).prefixed("cannot list the run's artifacts");
    let service = &Artifacts::detect(host::variable).map_err(cannot_list)?;
    let all = service.list().await.map_err(cannot_list)?;
    let ours = all.iter().filter_map(|artifact| Some((artifact, Uploader::of(artifact.name())?)));
    let mut ours: Vec<_> = ours.collect();
    // Only each job's latest attempt counts. That is decided by the artifacts' names, since an attempt
    // that failed early has no suites to tell which job it was.
    let mut latest = HashMap::new();
    for (_, Uploader { job, attempt }) in &ours {
        let known = latest.entry(*job).or_insert(*attempt);
        *known = (*known).max(*attempt);
    }
    ours.retain(|(_, uploader)| {
        uploader.attempt.is_none() || latest[uploader.job] == uploader.attempt
    });

    let downloads = ours.iter().enumerate().map(async |(index, (artifact, uploader))| {
        let folder = folder.join(index.to_string());
        (artifact.name(), uploader, service.download(artifact, &folder).await.map(|()| folder))
    });
    let mut downloads = stream::iter(downloads).buffered(CONCURRENT_DOWNLOADS);
    let mut verdict = Ok(());
    while let Some((name, uploader, outcome)) = downloads.next().await {
        let parts_before = inputs.parts.len();
        match outcome {
            Ok(folder) if inputs.search(&folder, 0) => {
                console.notice(&format!("Downloaded artifact `{name}`"));
            }
            // The artifact of an unsharded job need not hold results, if `paths` chose its files.
            Ok(_) if uploader.attempt.is_none() => {}
            Ok(_) => inputs.problems.push(format!("there are no results in artifact {name}")),
            Err(error) => {
                verdict = verdict
                    .and(Err(failure(error).prefixed(format!("cannot download artifact {name}"))));
            }
        }
        for part in &mut inputs.parts[parts_before..] {
            part.name = name.into();
            part.origin = Some(uploader.job.into());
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
