//! Loads and saves the history. An error in either is a warning, and never fails the run.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use gpu_test_report::{Results, Status};
use gpu_test_upload::Error;

use super::cache::HistoryCache;
use super::{History, NewerFormat, commits, file};
use crate::base::background;
use crate::console::Console;
use crate::context::{Context, DEADLINE_PASSED};
use crate::host;
use crate::settings::HistoryLocation;

/// A cancelled job is killed within seconds. Noting that its commit did not pass gets this much.
const TIME_AFTER_CANCEL: Duration = Duration::from_secs(2);

pub(crate) enum HistoryStore {
    Nowhere,
    File(PathBuf),
    Cache(Box<HistoryCache>),
}

impl HistoryStore {
    pub(crate) fn open(location: &HistoryLocation) -> Self {
        match location {
            HistoryLocation::Nowhere => Self::Nowhere,
            HistoryLocation::File(path) => Self::File(path.clone()),
            HistoryLocation::ActionsCache => {
                HistoryCache::detect().map_or(Self::Nowhere, |cache| Self::Cache(cache.into()))
            }
        }
    }

    /// Where the history is kept, in words.
    pub(crate) fn describe(&self) -> Option<String> {
        match self {
            Self::Nowhere => None,
            Self::File(path) => Some(path.display().to_string()),
            Self::Cache(_) => Some("the Actions cache".into()),
        }
    }

    pub(crate) async fn load(&self, console: &Console) -> History {
        let outcome = match self {
            Self::Nowhere => Ok(History::default()),
            Self::File(path) => {
                let path = path.clone();
                background::run(move || file::read(&path)).await.map_err(Into::into).flatten()
            }
            Self::Cache(cache) => Box::pin(cache.restore()).await.flatten(),
        };
        self.warn_on_error(outcome, "ignored", console).unwrap_or_default()
    }

    /// Loads the same history for all shards of a workflow run, where no plan has pinned one.
    pub(crate) async fn load_for_shard(&self, console: &Console) -> History {
        let (Self::Cache(_), Some(run)) = (self, host::variable("GITHUB_RUN_ID")) else {
            return self.load(console).await;
        };
        let restoring = async { HistoryCache::detect_for_shard()?.restore_for_run(&run).await };
        let outcome = Box::pin(restoring).await;
        self.warn_on_error(outcome, "ignored", console).unwrap_or_default()
    }

    /// Adds a run to the history. Of a run that is cancelled or not whole only the suites' verdicts
    /// are kept, since its times would be taken for those of the whole.
    pub(crate) async fn record(&self, results: &Results, is_whole: bool, context: &Context) {
        let with_tests =
            is_whole && results.status != Status::Cancelled && results.tests().next().is_some();
        if !with_tests && !commits::has_verdicts(results) {
            return;
        }
        let adding = Box::pin(self.add(results, with_tests, context));
        // A signal or the time limit may cut this short, and the reports still stand.
        if context.cancel.is_cancelled() {
            let _ = tokio::time::timeout(TIME_AFTER_CANCEL, adding).await;
        } else {
            let _ = context.cancellable(adding.map(Ok)).await;
        }
    }

    /// The history is read again, since other jobs may have added their runs.
    async fn add(&self, results: &Results, with_tests: bool, context: &Context) {
        if let Self::Nowhere = self {
            return;
        }
        let results = results.clone();
        let add_run = move |stored: Result<History>| {
            let mut history = match stored {
                Err(error) if error.is::<NewerFormat>() => return Err(error),
                stored => stored.unwrap_or_default(),
            };
            history.commits.record(&results);
            if with_tests {
                history.record_tests(&results);
            }
            Ok(history)
        };
        let outcome = match self {
            Self::Nowhere => Ok(()),
            Self::File(path) => {
                let path = path.clone();
                let updating = background::run(move || file::update(&path, add_run));
                match context.with_grace(TIME_AFTER_CANCEL, updating).await {
                    Some(updated) => updated.map_err(Into::into).flatten(),
                    None => Err(anyhow!(DEADLINE_PASSED)),
                }
            }
            Self::Cache(cache) => cache.update(add_run).await,
        };
        self.warn_on_error(outcome, "not saved", &context.console);
    }

    /// `consequence` completes the sentence "the history is …".
    fn warn_on_error<T>(
        &self,
        outcome: Result<T>,
        consequence: &str,
        console: &Console,
    ) -> Option<T> {
        if let Err(error) = &outcome
            && !matches!(error.downcast_ref(), Some(Error::Unavailable(_)))
        {
            let place = self.describe().unwrap_or_default();
            console.warning(&format!("the history in {place} is {consequence}: {error:#}"));
        }
        outcome.ok()
    }
}
