//! What every stage of a command shares: the console with its secrets, cancellation, and the
//! deadline.

mod cancel;
mod deadline;

use std::rc::Rc;
use std::time::Duration;

pub(crate) use self::cancel::Cancel;
pub(crate) use self::deadline::{DEADLINE_PASSED, Deadline};
use crate::base::error::{Fault, OrFail, Result};
use crate::console::Console;

/// How long the last lines may take to reach their reader, after a signal or the deadline.
const CONSOLE_GRACE: Duration = Duration::from_secs(1);

/// Every method takes `&self`, and clones share one console and one signal handler. So suites that
/// run at once can all hold the same context.
#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) console: Rc<Console>,
    pub(crate) cancel: Cancel,
    pub(crate) deadline: Deadline,
}

impl Context {
    /// Starts to listen for signals. The new context has no deadline.
    pub(crate) fn new(console: &Rc<Console>) -> Result<Self> {
        let cancel = Cancel::listen().or_fail(Fault::Infrastructure)?;
        console.print_in_background();
        Ok(Self { console: Rc::clone(console), cancel, deadline: Deadline::default() })
    }

    /// Sets the deadline to `limit` after the start of the command.
    pub(crate) fn set_deadline(&self, limit: Option<Duration>) {
        self.deadline.set(limit.and_then(|limit| self.console.start().checked_add(limit)));
    }

    /// Runs `work` that is due even after a signal or the deadline. Drops it and returns `None` if it
    /// takes more than `grace` from then on.
    pub(crate) async fn with_grace<T>(
        &self,
        grace: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let time_is_up = async {
            let _ = self.bounded(std::future::pending::<Result<()>>()).await;
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            biased;
            done = Box::pin(work) => Some(done),
            () = time_is_up => None,
        }
    }

    /// As [`Self::with_grace`], for work that the deadline does not bear on.
    pub(crate) async fn with_grace_after_signal(
        &self,
        grace: Duration,
        work: impl Future<Output = ()>,
    ) {
        let time_is_up = async {
            self.cancel.clone().wait().await;
            tokio::time::sleep(grace).await;
        };
        tokio::select! {
            biased;
            () = Box::pin(work) => {}
            () = time_is_up => {}
        }
    }

    /// Waits until all that was printed has been written. Call this before the command ends.
    pub(crate) async fn flush_console(&self) {
        self.with_grace(CONSOLE_GRACE, self.console.flush()).await;
    }

    /// Runs `work`, but drops it and fails if a signal comes first. Dropping a future ends the
    /// processes that it started.
    pub(crate) fn cancellable<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // The futures of the stages are large, and would add up in those of their callers.
        self.cancel.guard(Box::pin(work))
    }

    /// As [`Self::cancellable`], and also drops `work` and fails when the deadline passes.
    pub(crate) fn bounded<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        self.cancellable(self.deadline.limit(work))
    }
}
