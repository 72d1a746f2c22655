//! The time by which a run has to be over.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::base::background;
use crate::base::error::{Failure, Fault, Result};

pub(crate) const DEADLINE_PASSED: &str = "the deadline passed";

/// The default is no deadline. Clones share theirs.
#[derive(Clone, Default)]
pub(crate) struct Deadline(Rc<Cell<Option<Instant>>>);

impl Deadline {
    pub(super) fn set(&self, end: Option<Instant>) {
        self.0.set(end);
        background::give_up_at(end);
    }

    /// Shortens the time limit of a step or a suite to the time that the run has left.
    pub(crate) fn cap(&self, limit: Option<Duration>) -> Option<Duration> {
        let left = self.0.get().map(|end| end.saturating_duration_since(Instant::now()));
        limit.into_iter().chain(left).min()
    }

    /// Whether the deadline passes within `time` from now.
    pub(crate) fn is_within(&self, time: Duration) -> bool {
        self.cap(None).is_some_and(|left| left <= time)
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.is_within(Duration::ZERO)
    }

    /// Runs `work`, but drops it and fails if the deadline passes first.
    pub(super) async fn limit<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(self.cap(None).unwrap_or(Duration::MAX), work).await;
        outcome.map_err(|_| Failure::new(Fault::Project, DEADLINE_PASSED))?
    }
}
