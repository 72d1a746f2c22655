//! The forked calls of one job. Each is a task, which runs an event loop of its own.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinError, JoinSet};

use super::connection::Connection;
use crate::protocol::{CallUpdate, Offer, ParentRequest, SessionId};

/// Makes the task that runs a call. It ends with [`CallOutbox::end`].
pub(crate) type CallRunner =
    Box<dyn Fn(CallLaunch) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send + Sync>;

pub(crate) struct CallLaunch {
    pub(crate) offer: Offer,
    /// The connection to the call's parent.
    pub(crate) connection: Connection,
    pub(crate) outbox: CallOutbox,
    /// Ends once the call is to be cancelled.
    pub(crate) cancel: oneshot::Receiver<()>,
}

#[derive(Clone)]
pub(crate) struct CallOutbox {
    pub(crate) session: SessionId,
    sender: mpsc::UnboundedSender<(SessionId, CallUpdate, Option<Answer>)>,
    has_returned: Arc<AtomicBool>,
}

/// What a parent is told once the core lets its script go on.
type Answer = (Connection, ParentRequest);

impl CallOutbox {
    pub(crate) fn send(&self, update: CallUpdate) {
        let _ = self.sender.send((self.session, update, None));
    }

    /// Takes effect at once, since the job may end before it has read the update.
    pub(crate) fn mark_returned(&self) {
        self.has_returned.store(true, Ordering::SeqCst);
        self.send(CallUpdate::Returned);
    }

    /// `update` is [`CallUpdate::Ended`].
    pub(crate) fn end(self, update: CallUpdate, connection: Connection, request: ParentRequest) {
        let _ = self.sender.send((self.session, update, Some((connection, request))));
    }
}

struct RunningCall {
    /// Dropping this cancels the call.
    cancel: Option<oneshot::Sender<()>>,
    /// Whether the host has returned from pytest, and is now a process of the job like any other.
    has_returned: Arc<AtomicBool>,
}

pub(super) struct ForkedCalls {
    runner: CallRunner,
    running: BTreeMap<SessionId, RunningCall>,
    answers: BTreeMap<SessionId, Answer>,
    tasks: JoinSet<()>,
    sender: mpsc::UnboundedSender<(SessionId, CallUpdate, Option<Answer>)>,
    receiver: mpsc::UnboundedReceiver<(SessionId, CallUpdate, Option<Answer>)>,
}

impl ForkedCalls {
    pub(super) fn new(runner: CallRunner) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        let tasks = JoinSet::new();
        Self { runner, running: BTreeMap::new(), answers: BTreeMap::new(), tasks, sender, receiver }
    }

    pub(super) fn start(&mut self, session: SessionId, offer: Offer, connection: Connection) {
        let (keep, cancel) = oneshot::channel();
        let outbox =
            CallOutbox { session, sender: self.sender.clone(), has_returned: Arc::default() };
        let has_returned = outbox.has_returned.clone();
        self.running.insert(session, RunningCall { cancel: Some(keep), has_returned });
        self.tasks.spawn((self.runner)(CallLaunch { offer, connection, outbox, cancel }));
    }

    /// Never ends while no call is running. Safe to cancel.
    pub(super) async fn next(&mut self) -> (SessionId, CallUpdate) {
        let (session, update, answer) = tokio::select! {
            Some(message) = self.receiver.recv() => message,
            // Otherwise the job would wait for ever for the call's end.
            Some(error) = first_failure(&mut self.tasks) => resume_unwind(error.into_panic()),
        };
        if let Some(answer) = answer {
            self.running.remove(&session);
            self.answers.insert(session, answer);
        }
        (session, update)
    }

    pub(super) fn resume(&mut self, session: SessionId) {
        if let Some((connection, request)) = self.answers.remove(&session) {
            let _ = connection.send_now(&request);
        }
    }

    /// Cancels each call that is still in pytest. Returns whether there is any.
    pub(super) fn cancel_sessions(&mut self) -> bool {
        let in_pytest =
            self.running.values_mut().filter(|call| !call.has_returned.load(Ordering::SeqCst));
        in_pytest.map(|call| drop(call.cancel.take())).count() > 0
    }

    /// Hangs up on the parents, which then wait to be ended with their job.
    pub(super) fn abandon_parents(&mut self) {
        self.answers.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }
}

async fn first_failure(tasks: &mut JoinSet<()>) -> Option<JoinError> {
    loop {
        if let Err(error) = tasks.join_next().await? {
            return Some(error);
        }
    }
}
