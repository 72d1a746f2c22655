//! On GitHub, hands a job's progress to its next attempt.
//!
//! It goes in artifacts, and not in the cache. Those belong to one workflow run, so a pull request cannot
//! leave anything for another branch. And "Re-run all jobs" deletes them, and so starts afresh.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gpu_test_upload::artifact::{Artifacts, Upload};

use super::Earlier;
use crate::base::background;
use crate::console::Console;
use crate::host;
use crate::store::artifact_names::{Progress, ProgressNames};
use crate::store::results_dir::{self, RESULTS, RESUME};

/// The pause between two saves doubles from the first of these to the second. A job may make only 500
/// artifacts.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(3);
const RETENTION_DAYS: u32 = 7;
/// A GPU stands idle while the service answers.
const TIME_LIMIT: Duration = Duration::from_mins(1);

pub(crate) struct ProgressArtifacts {
    service: Artifacts,
    attempt: u32,
    names: ProgressNames,
    /// The name of the latest save.
    latest: RefCell<Option<String>>,
    /// How many tests had a result at the latest save.
    results_saved: Cell<usize>,
}

impl ProgressArtifacts {
    /// Returns `None` outside GitHub, and in a step that cannot reach its artifacts.
    pub(crate) fn detect(labels: &[String], console: &Console) -> Option<Self> {
        let attempt = host::attempt()?;
        match Artifacts::detect(host::variable) {
            Ok(service) => {
                let service = service.stall_limit(TIME_LIMIT / 3);
                let names = ProgressNames::new(attempt, labels);
                Some(Self { service, attempt, names, latest: None.into(), results_saved: 0.into() })
            }
            Err(error) => {
                console.notice(&format!("`resume` has no effect here, but --resume has: {error}"));
                None
            }
        }
    }

    /// What the job's latest attempt has left. Returns `None` in the first attempt.
    pub(crate) async fn fetch(&self) -> Option<Result<Earlier>> {
        if self.attempt < 2 {
            return None;
        }
        let fetching = tokio::time::timeout(TIME_LIMIT, Box::pin(self.download()));
        Some(fetching.await.context("the artifact service did not answer in time").flatten())
    }

    async fn download(&self) -> Result<Earlier> {
        let all = self.service.list().await?;
        let own = all.iter().filter_map(|it| Some((self.names.parse(it.name())?, it)));
        let mut own: Vec<_> = own.filter(|(progress, _)| progress.attempt < self.attempt).collect();
        own.sort_by_key(|(progress, _)| (progress.attempt, progress.number));
        let (last, artifact) = own.last().context("no earlier attempt of this job has left any")?;
        let is_namesake = |other: &Progress<'_>| {
            other.attempt == last.attempt
                && other.is_part() == last.is_part()
                && other.writer != last.writer
        };
        if own.iter().any(|(other, _)| is_namesake(other)) {
            bail!("several jobs have this one's labels; tell them apart with the input `job`");
        }
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("results");
        self.service.download(artifact, &path).await?;
        let earlier = background::run(move || Earlier::read(&path)).await??;
        if earlier.has_passed {
            bail!("the earlier attempt has passed");
        }
        Ok(earlier)
    }

    /// Saves again and again, for as long as this is awaited. `out` is the results folder.
    pub(crate) async fn keep_saving(&self, out: &Path, console: &Console) -> Infallible {
        let mut pause = FIRST_PAUSE;
        let mut has_warned = false;
        loop {
            tokio::time::sleep(pause).await;
            match self.save(out, console).await {
                Ok(true) => pause = LONGEST_PAUSE.min(pause * 2),
                Ok(false) => {}
                Err(error) => {
                    pause = LONGEST_PAUSE.min(pause * 2);
                    if !std::mem::replace(&mut has_warned, true) {
                        console.warning(&format!("cannot save the progress: {error:#}"));
                    }
                }
            }
        }
    }

    /// Saves the results of a run that is over and has not passed.
    pub(crate) async fn save_last(&self, out: &Path, console: &Console) {
        self.results_saved.set(0);
        if let Err(error) = self.save(out, console).await {
            console.warning(&format!("cannot save the results for a later attempt: {error:#}"));
        }
    }

    /// Deletes the latest save, which no attempt will need. One that is left over does no harm.
    pub(crate) async fn discard(&self) {
        if let Some(name) = self.latest.take() {
            let _ = tokio::time::timeout(TIME_LIMIT, self.service.delete(&name)).await;
        }
    }

    /// Returns whether there was anything new.
    async fn save(&self, out: &Path, console: &Console) -> Result<bool> {
        let source = out.to_owned();
        let mut results = background::run(move || results_dir::read_or_recover(&source)).await??;
        let counts = results.counts();
        let finished = results.tests().count() - counts.unfinished;
        if finished <= self.results_saved.get() {
            return Ok(false);
        }
        console.mask_results(&mut results);
        // The coverage data is copied after the results were read, so that it has all that they claim.
        let copy = tempfile::tempdir()?;
        fs::write(copy.path().join(RESULTS), serde_json::to_vec(&results)?)?;
        fs::create_dir(copy.path().join(RESUME))?;
        for entry in fs::read_dir(out.join(RESUME)).into_iter().flatten().flatten() {
            if !entry.file_name().to_string_lossy().starts_with('.') {
                fs::copy(entry.path(), copy.path().join(RESUME).join(entry.file_name()))?;
            }
        }
        let name = self.names.next();
        let mut upload = Upload::of_folder(&name, copy.path())?;
        upload.retention_days = Some(RETENTION_DAYS);
        let uploading = tokio::time::timeout(TIME_LIMIT, Box::pin(self.service.upload(&upload)));
        uploading.await.context("the artifact service did not answer in time")??;
        self.results_saved.set(finished);
        self.discard().await;
        self.latest.replace(Some(name));
        Ok(true)
    }
}
