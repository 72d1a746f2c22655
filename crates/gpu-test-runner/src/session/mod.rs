//! The I/O with test processes. Each worker or job has a task that supervises its processes, and
//! that passes what they say to the event loop.

mod attached;
pub(crate) mod calls;
pub(crate) mod connection;
mod coverage;
#[cfg(target_os = "linux")]
mod forking;
pub(crate) mod gpu_use;
pub(crate) mod injection;
mod interrupt;
pub(crate) mod job;
mod output;
#[cfg_attr(not(target_os = "linux"), path = "no_parent.rs")]
pub(crate) mod parent;
mod pythonpath_users;
pub(crate) mod scratch;
mod site;
#[cfg_attr(not(target_os = "linux"), path = "no_snapshot.rs")]
pub(crate) mod snapshot;
pub(crate) mod source;
mod stacks;
mod tree;
mod unreported;
pub(crate) mod worker;
mod worker_connection;

use std::collections::BTreeMap;
use std::io;

use gpu_test_process::{Tree, limits};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use self::gpu_use::GpuUse;
use crate::Event;
use crate::protocol::{
    Ending, ExitReport, Input, Instruction, JobRequest, JobUpdate, WorkerId, WorkerUpdate,
};

/// What a task sends to the event loop.
pub(crate) enum Incoming<U> {
    /// Something for the core to decide on.
    Input(Input<U>),
    /// Something for the caller that needs no decision.
    Event(Event),
    /// A tree in which only clean-up processes are left. The suite waits for them, but no test does.
    CleaningUp(Box<Tree>),
}

/// What the event loop gives the task of one worker or job.
pub(crate) struct Launch<U, R> {
    /// The ids of the GPUs that the worker sees.
    pub(crate) gpus: Vec<String>,
    pub(crate) gpu_use: GpuUse,
    /// The variables that select those GPUs. Empty if the worker may see all that it inherits.
    pub(crate) lease_env: BTreeMap<String, String>,
    pub(crate) outbox: Outbox<U>,
    pub(crate) requests: mpsc::UnboundedReceiver<R>,
    /// Notices that something is slow, for the task to add its stacks to.
    pub(crate) slow: mpsc::UnboundedReceiver<Event>,
    /// Asks the task to end its processes, and says why.
    pub(crate) end: oneshot::Receiver<Ending>,
}

/// How a worker or job ended. The error is the ending of one whose process never existed.
pub(crate) type Supervised = Result<ExitReport, Ending>;
pub(crate) type WorkerLaunch = Launch<WorkerUpdate, Instruction>;
pub(crate) type JobLaunch = Launch<JobUpdate, JobRequest>;

/// Sends to the event loop for one worker or job. Once the loop is over, messages are dropped.
pub(crate) struct Outbox<U> {
    pub(crate) worker: WorkerId,
    pub(crate) sender: mpsc::Sender<Incoming<U>>,
}

impl<U> Outbox<U> {
    async fn update(&self, update: U) {
        let worker = self.worker;
        let _ = self.sender.send(Incoming::Input(Input::Update { worker, update })).await;
    }

    pub(crate) async fn emit(&self, event: Event) {
        let _ = self.sender.send(Incoming::Event(event)).await;
    }

    /// Stops the suite if `error` says that the machine has run out of something. Returns the ending of
    /// a worker that could not be started for it.
    pub(crate) async fn cannot(&self, action: &str, error: &io::Error) -> Ending {
        let problem = format!("cannot {action}: {error}");
        let Some(shortage) = limits::shortage(error) else {
            return Ending::NotStarted { error: problem };
        };
        let reason = format!("{shortage}: {problem}");
        let _ = self.sender.send(Incoming::Input(Input::Shortage { reason })).await;
        Ending::Interrupted
    }
}

/// Never ends if `time` is `None`.
pub(crate) async fn sleep_until_if_any(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
