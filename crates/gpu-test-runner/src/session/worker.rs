//! Supervises one worker's processes, from their start to their end.

use std::time::Duration;

use gpu_test_process::{Exit, Signal};
use tokio::sync::{broadcast, oneshot};

use super::parent::Parent;
use super::scratch::Endpoint;
use super::snapshot::{self, Snapshot};
use super::source::Source;
use super::worker_connection::{Peer, WorkerConnection};
use super::{Supervised, WorkerLaunch, tree};
use crate::Event;
use crate::protocol::{CaptureFiles, Ending, ExitReport, WorkerSpec, WorkerUpdate};

/// How long the last messages of a worker that has exited may take to be read.
const LAST_MESSAGES: Duration = Duration::from_millis(50);

/// A worker that is ready to be started.
pub(crate) struct WorkerProcess {
    pub(crate) spec: WorkerSpec,
    pub(crate) endpoint: Endpoint,
    pub(crate) capture: CaptureFiles,
    /// Starts the worker cold, if it is not forked from the snapshot.
    pub(crate) source: Source,
    /// In a forked call, the signals that the script sends its pytest.
    pub(crate) signals: Option<broadcast::Receiver<Signal>>,
    pub(crate) snapshot: Option<Snapshot>,
}

pub(crate) async fn supervise(process: WorkerProcess, launch: WorkerLaunch) -> Supervised {
    let WorkerProcess { spec, endpoint, capture, source, mut signals, snapshot } = process;
    let WorkerLaunch { outbox, requests, mut slow, mut end, mut gpu_use, .. } = launch;
    let id = outbox.worker;
    // The first worker is always cold, so the second is the first that could have been forked.
    if id == 1 && snapshot.is_none() && snapshot::IS_POSSIBLE {
        outbox.emit(Event::Note("workers start cold: forking is turned off".into())).await;
    }
    let start = async {
        if let Some(snapshot) = snapshot.as_ref().filter(|_| !spec.is_cold)
            && let Ok(started) = snapshot.fork(&endpoint.settings, spec.wait_for_preload).await
        {
            return Ok((started, "was forked from the snapshot"));
        }
        tree::start(source, &outbox).await.map(|started| (started, "was started cold"))
    };
    let ((mut tree, pipe), how) = tokio::select! {
        started = start => started?,
        _ = &mut end => return Err(Ending::Interrupted),
    };
    outbox.emit(Event::Note(format!("worker {id} {how}"))).await;
    outbox.update(WorkerUpdate::Spawned).await;
    let mut connection = WorkerConnection::new(&outbox, snapshot, pipe);
    let (tree_is_running, tree_is_over) = oneshot::channel();
    let peer = Peer::default();
    let life = async {
        let mut is_signalled_by_script = false;
        let ending = loop {
            tokio::select! {
                biased;
                exit = tree.wait() => break if is_signalled_by_script {
                    Ending::Exited(exit)
                } else {
                    tree::ending_of(exit, &mut end).await
                },
                ending = &mut end => break ending.unwrap_or(Ending::Interrupted),
                Some(signal) = async { signals.as_mut()?.recv().await.ok() } => {
                    is_signalled_by_script = true;
                    tree.signal(signal);
                }
                Some(event) = slow.recv() => tree::announce_slow(&tree, event, &outbox).await,
                () = gpu_use.until_due() => gpu_use.sample(&tree, &outbox).await,
            }
        };
        if let Ending::TimedOut { .. } = ending {
            peer.hang_up.notify_one();
        }
        // A script may count on what its pytest has left running, such as a server.
        let may_leave = signals.is_some() && matches!(ending, Ending::Exited(Exit::Code(_)));
        if may_leave && !tree.settle(LAST_MESSAGES).await && peer.is_host.get().is_some() {
            Parent::take_over(&mut tree).await;
        }
        let session = Vec::from_iter(peer.pid.get().copied());
        let report = tree::end(tree, ending, &session, &capture, &endpoint.forks, &outbox).await;
        drop(tree_is_running);
        ExitReport { peak_gpu_memory: gpu_use.peak, ..report }
    };
    let talk = connection.serve(endpoint.listener, requests, &peer, tree_is_over);
    let (mut report, ()) = tokio::join!(life, talk);
    connection.close(&mut report, &capture).await;
    Ok(report)
}
