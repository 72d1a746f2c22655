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
        Ok(Self {
            console: Rc::clone(console),
            cancel: Cancel::listen().or_fail(Fault::Infrastructure)?,
            deadline: Deadline::default(),
        })
    }

    /// Returns this context with a deadline that is `limit` after the start of the command.
    pub(crate) fn with_deadline(&self, limit: Option<Duration>) -> Self {
        let end = limit.and_then(|limit| self.console.start().checked_add(limit));
        Self { deadline: Deadline(end), ..self.clone() }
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
