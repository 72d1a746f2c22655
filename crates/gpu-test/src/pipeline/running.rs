//! The suites that are running.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

use crate::base::error::{Failure, Result};

/// They make progress only while one of the methods is awaited. Await [`Self::finish`] before dropping
/// this, since a runner has to end its own processes.
#[derive(Default)]
pub(super) struct RunningSuites<'a> {
    suites: FuturesUnordered<LocalBoxFuture<'a, Result<()>>>,
    /// The first error that has kept a suite from running.
    pub(super) failure: Option<Failure>,
}

impl<'a> RunningSuites<'a> {
    pub(super) fn add(&mut self, suite: impl Future<Output = Result<()>> + 'a) {
        self.suites.push(Box::pin(suite));
    }

    /// Lets the suites run until `other` has ended.
    pub(super) async fn until<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = pin!(other);
        loop {
            tokio::select! {
                biased;
                Some(outcome) = self.suites.next() => self.note(outcome),
                value = &mut other => return value,
            }
        }
    }

    pub(super) async fn finish(&mut self) {
        while let Some(outcome) = self.suites.next().await {
            self.note(outcome);
        }
    }

    pub(super) fn note(&mut self, outcome: Result<()>) {
        self.failure = self.failure.take().or(outcome.err());
    }
}
