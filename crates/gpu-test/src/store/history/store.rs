//! Loads and saves the history. An error in either is a warning, and never fails the run.

use std::path::PathBuf;

use anyhow::Result;
use gpu_test_report::Results;
use gpu_test_upload::Error;

use super::cache::HistoryCache;
use super::{History, NewerFormat, file};
use crate::console::Console;
use crate::host;
use crate::settings::HistoryLocation;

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
            Self::File(path) => file::read(path),
            Self::Cache(cache) => Box::pin(cache.restore(None)).await.flatten(),
        };
        self.warn_on_error(outcome, "ignored", console).unwrap_or_default()
    }

    /// Loads the same history for all shards of a workflow run, where no plan has pinned one.
    pub(crate) async fn load_for_shard(&self, console: &Console) -> History {
        let (Self::Cache(cache), Some(run)) = (self, host::variable("GITHUB_RUN_ID")) else {
            return self.load(console).await;
        };
        let outcome = Box::pin(cache.restore_for_run(&run)).await;
        self.warn_on_error(outcome, "ignored", console).unwrap_or_default()
    }

    /// Adds a run to the history. That is read again, since other jobs may have added their runs.
    pub(crate) async fn record(&self, results: &Results, console: &Console) {
        if results.tests().next().is_none() {
            return;
        }
        let add_run = |stored: Result<History>| {
            let mut history = match stored {
                Err(error) if error.is::<NewerFormat>() => return Err(error),
                stored => stored.unwrap_or_default(),
            };
            history.record(results);
            Ok(history)
        };
        let outcome = match self {
            Self::Nowhere => Ok(()),
            Self::File(path) => file::update(path, add_run),
            Self::Cache(cache) => cache.update(add_run).await,
        };
        self.warn_on_error(outcome, "not saved", console);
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
