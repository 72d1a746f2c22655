//! The history: how long each test took in earlier runs, how it ended in the latest ones, and which
//! suites passed on recent commits.

mod cache;
mod commits;
mod file;
mod outcomes;
mod pin;
mod store;
mod suite;

use anyhow::{Result, bail};
use gpu_test_report::{Results, Suite};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::commits::Verdicts;
use self::commits::{Commits, Labels};
use self::outcomes::Outcomes;
pub(crate) use self::pin::Pin;
pub(crate) use self::store::HistoryStore;
pub(crate) use self::suite::SuiteHistory;
use crate::base::digest;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;

/// A suite's platform, name and variant. The job and the device are left out, since a plan is made
/// before those labels are known.
type Key<'a> = (Option<&'a str>, &'a str, Option<&'a str>);

#[derive(Serialize, Deserialize)]
pub(crate) struct History {
    version: u32,
    suites: Vec<SuiteHistory>,
    #[serde(default, skip_serializing_if = "Commits::is_empty")]
    commits: Commits,
    #[serde(default, skip_serializing_if = "Outcomes::is_empty")]
    pub(crate) outcomes: Outcomes,
}

/// The error for a history that a later release wrote. Unlike a damaged one, it is never overwritten.
#[derive(Debug, thiserror::Error)]
#[error("it has format {0}, which a newer gpu-test wrote")]
struct NewerFormat(u32);

impl Default for History {
    fn default() -> Self {
        let (commits, outcomes) = Default::default();
        Self { version: VERSION, suites: Vec::new(), commits, outcomes }
    }
}

impl History {
    fn parse(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        if let Some(version) = super::format_version(text).filter(|&version| version > VERSION) {
            bail!(NewerFormat(version));
        }
        Ok(serde_json::from_str(text)?)
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a history has only string keys") + "\n"
    }

    fn digest(&self) -> String {
        digest::short([self.to_json()])
    }

    /// The history of the suite with this platform, name and variant.
    pub(crate) fn suite(&self, key: Key<'_>) -> Option<&SuiteHistory> {
        self.suites.iter().find(|history| history.key() == key)
    }

    /// On which recent commits this suite passed, and on which it did not. `labels` are those of the
    /// job and the device that are about to run it, if they are known.
    pub(crate) fn verdicts(
        &self,
        key: Key<'_>,
        config: Option<&str>,
        labels: Option<Labels<'_>>,
    ) -> Verdicts<'_> {
        self.commits.verdicts(key, config, labels)
    }

    /// Adds their recent outcomes to the flaky and quarantined tests of a merged run.
    pub(crate) fn annotate(&self, results: &mut Results) {
        for index in 0..results.suites.len() {
            let Some(history) = self.suite(key(&results.suites[index])) else { continue };
            let is_recorded = history.ends_with(results);
            for test in &mut results.suites[index].tests {
                history.annotate(test, is_recorded);
            }
        }
    }

    fn record_tests(&mut self, results: &Results) {
        self.outcomes.record(results);
        let mut by_key = IndexMap::<Key<'_>, Vec<&Suite>>::new();
        for suite in results.suites.iter().filter(|suite| !suite.tests.is_empty()) {
            by_key.entry(key(suite)).or_default().push(suite);
        }
        for (key, suites) in by_key {
            let index = self.suites.iter().position(|history| history.key() == key);
            let index = index.unwrap_or_else(|| {
                self.suites.push(SuiteHistory::new(key));
                self.suites.len() - 1
            });
            self.suites[index].record(&suites, results);
        }
    }
}

fn key(suite: &Suite) -> Key<'_> {
    (suite.platform.as_deref(), &suite.name, suite.variant.as_deref())
}
