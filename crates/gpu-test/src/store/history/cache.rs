//! A history that is kept in the GitHub Actions cache.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use gpu_test_upload::cache::{Caches, Entry, Restored, Saved};
use gpu_test_upload::{Error, Folders};

use super::{History, file};
use crate::base::digest;
use crate::host;

const FILE_NAME: &str = "history.json";
/// A GPU stands idle while the cache service answers, and the history is worth no more than this.
const REQUEST_TIME_LIMIT: Duration = Duration::from_secs(30);
/// How long a shard waits for a service that is down. Without the history of the other shards it would
/// divide the tests differently.
const OUTAGE_LIMIT: Duration = Duration::from_secs(20);

/// An entry of the cache can never be changed, so each state of the history is saved under a key of
/// its own: `prefix` and then its digest.
pub(crate) struct HistoryCache {
    service: Caches,
    pub(super) prefix: String,
    /// What follows `prefix` in the key that [`Self::restore`] found.
    pub(super) restored: RefCell<Option<String>>,
}

impl HistoryCache {
    pub(super) fn detect() -> Result<Self> {
        let service = Caches::detect(host::variable)?;
        // Each project of a monorepo has its own history.
        let folder = host::action_input("working-directory").unwrap_or_default();
        let names = folder.split(['/', '\\']).filter(|name| !["", "."].contains(name));
        let prefix = format!("gpu-test-history-{}-", digest::short(names));
        Ok(Self { service, prefix, restored: RefCell::default() })
    }

    pub(super) fn detect_for_shard() -> Result<Self> {
        let mut cache = Self::detect()?;
        cache.service = cache.service.stall_limit(OUTAGE_LIMIT).waiting_out_outages();
        Ok(cache)
    }

    /// Restores the newest history. The outer error is the service's, and the inner one says that the
    /// file is damaged.
    pub(super) async fn restore(&self) -> Result<Result<History>> {
        let folder = tempfile::tempdir()?;
        let entry = entry(&self.prefix, "newest", folder.path())?;
        let Restored::Older(key) = with_time_limit(self.service.restore(&entry)).await? else {
            return Ok(Ok(History::default()));
        };
        self.restored.replace(key.strip_prefix(&self.prefix).map(String::from));
        Ok(file::read(&folder.path().join(FILE_NAME)))
    }

    /// Restores the history as the first shard of the workflow run `run` found it. A shard that is run
    /// again must not see what `merge` has added since, or it would divide the tests differently.
    pub(super) async fn restore_for_run(&self, run: &str) -> Result<History> {
        const SUFFIX: &str = "shards";
        let prefix = format!("{}{}-", self.prefix, digest::short([run]));
        if let Some(first) = self.get(&prefix, SUFFIX).await? {
            return first;
        }
        let newest = self.restore().await??;
        Ok(match self.put(&prefix, SUFFIX, &newest).await {
            Ok(Saved::Taken) => self.get(&prefix, SUFFIX).await?.transpose()?.unwrap_or(newest),
            // If the shards then divide the tests differently, `merge` reports that.
            _ => newest,
        })
    }

    pub(super) async fn update(
        &self,
        change: impl FnOnce(Result<History>) -> Result<History>,
    ) -> Result<()> {
        let history = change(self.restore().await?)?;
        self.put(&self.prefix, &history.digest(), &history).await.map(drop)
    }

    /// Restores the history of just this key.
    pub(super) async fn get(&self, prefix: &str, suffix: &str) -> Result<Option<Result<History>>> {
        let folder = tempfile::tempdir()?;
        let entry = entry(prefix, suffix, folder.path())?.exactly();
        Ok(match with_time_limit(self.service.restore(&entry)).await? {
            Restored::Miss => None,
            _ => Some(file::read(&folder.path().join(FILE_NAME))),
        })
    }

    async fn put(&self, prefix: &str, suffix: &str, history: &History) -> Result<Saved> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join(FILE_NAME), history.to_json())?;
        with_time_limit(self.service.save(&entry(prefix, suffix, folder.path())?)).await
    }
}

fn entry(prefix: &str, suffix: &str, folder: &Path) -> Result<Entry> {
    Ok(Entry::new(prefix, suffix, [FILE_NAME], &Folders::new(folder, None))?)
}

async fn with_time_limit<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T> {
    let answer = tokio::time::timeout(REQUEST_TIME_LIMIT, Box::pin(request)).await;
    Ok(answer.ok().context("the cache service did not answer in time")??)
}
