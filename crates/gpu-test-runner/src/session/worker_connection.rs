//! Talks to a worker: passes instructions in, and messages and output on to the event loop.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use gpu_test_process::{Exit, Output};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::output::{UncapturedOutput, declare_secrets, remove_captured};
use super::snapshot::Snapshot;
use super::{Outbox, sleep_until_if_any};
use crate::Event;
use crate::os::socket::{Listener, Socket};
use crate::protocol::{
    CaptureFiles, Control, Ending, ExitReport, Instruction, Progress, WorkerMessage, WorkerUpdate,
};

/// How long to read on once the tree is over. Only a process that cannot be killed takes this long.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);
/// Waking the runner costs a worker a third as much as a trivial test. So while a worker has more
/// than `BATCH_ABOVE` tests ahead of it, its messages are left to gather for this long.
const BATCH_DELAY: Duration = Duration::from_millis(5);
const BATCH_ABOVE: usize = 8;

/// What the connection shares with the task that ends the worker.
#[derive(Default)]
pub(super) struct Peer {
    /// The process that has connected. It is not the tree's leader if the interpreter has a wrapper.
    pub(super) pid: OnceLock<i32>,
    /// Set once the worker has begun to end the session as its host.
    pub(super) is_host: OnceLock<()>,
    /// Closes the connection, on which pytest starts no further test.
    pub(super) hang_up: Notify,
}

pub(super) struct WorkerConnection<'a> {
    outbox: &'a Outbox<WorkerUpdate>,
    snapshot: Option<Snapshot>,
    output: UncapturedOutput,
    /// How many tests of its latest instruction the worker has yet to start.
    tests_ahead: usize,
    /// Whether pytest has come to the end of its session.
    is_finishing: bool,
    /// torch's own figure.
    peak_gpu_memory: Option<u64>,
}

impl<'a> WorkerConnection<'a> {
    pub(super) fn new(
        outbox: &'a Outbox<WorkerUpdate>,
        snapshot: Option<Snapshot>,
        pipe: Output,
    ) -> Self {
        let output = UncapturedOutput::new(pipe);
        Self {
            outbox,
            snapshot,
            output,
            tests_ahead: 0,
            is_finishing: false,
            peak_gpu_memory: None,
        }
    }

    /// Runs until the tree is over, and both the socket and the pipe have been read to the end.
    pub(super) async fn serve(
        &mut self,
        mut listener: Listener,
        mut instructions: mpsc::UnboundedReceiver<Instruction>,
        peer: &Peer,
        mut tree_is_over: oneshot::Receiver<()>,
    ) {
        let mut is_listening = true;
        let mut connection: Option<Connection> = None;
        let mut give_up = None;
        loop {
            let open = connection.as_ref().filter(|connection| connection.is_open);
            if give_up.is_some() && open.is_none() && !self.output.is_open() {
                return;
            }
            tokio::select! {
                biased;
                accepted = listener.accept(), if is_listening => {
                    is_listening = false;
                    connection = self.connect(accepted, peer).await;
                }
                () = peer.hang_up.notified() => connection = None,
                _ = &mut tree_is_over, if give_up.is_none() => {
                    give_up = Some(Instant::now() + DRAIN_LIMIT);
                }
                // A worker's first instruction may be ready before the worker is.
                Some(instruction) = instructions.recv(), if !is_listening => {
                    self.send(open, &instruction).await;
                }
                () = sleep_until_if_any(give_up) => return,
                () = self.output.wait() => {}
                () = readable(open) => {}
            }
            let messages = connection.as_mut().map(Connection::receive).unwrap_or_default();
            let had_messages = !messages.is_empty();
            for message in messages {
                if let Ok(WorkerMessage::Control(Control::Hosting)) = message {
                    let _ = peer.is_host.set(());
                }
                self.on_message(message).await;
            }
            self.output.show_due(self.outbox).await;
            if had_messages && self.tests_ahead > BATCH_ABOVE {
                sleep(BATCH_DELAY).await;
            }
        }
    }

    /// Adds the worker's last output and its GPU memory to the report of its exit.
    pub(super) async fn close(mut self, report: &mut ExitReport, capture: &CaptureFiles) {
        remove_captured(capture);
        report.output += &self.output.recent();
        report.peak_gpu_memory = report.peak_gpu_memory.max(self.peak_gpu_memory);
        // pytest ends a normal session with one of these codes. Any other exit gives a failed
        // result, which has the output in it already.
        if self.is_finishing && matches!(report.ending, Ending::Exited(Exit::Code(0..=2 | 5))) {
            self.output.show_rest(self.outbox).await;
        }
    }

    async fn connect(
        &self,
        accepted: io::Result<(Socket, Option<i32>)>,
        peer: &Peer,
    ) -> Option<Connection> {
        match accepted {
            Ok((socket, pid)) => {
                let _ = pid.map(|pid| peer.pid.set(pid));
                Some(Connection::new(socket))
            }
            Err(error) => {
                self.outbox.cannot("connect to a worker", &error).await;
                None
            }
        }
    }

    async fn send(&mut self, connection: Option<&Connection>, instruction: &Instruction) {
        let Some(connection) = connection else { return };
        if let Instruction::Run { tests, .. } = instruction {
            self.tests_ahead = tests.len();
        }
        // Any other error means that the worker is dead, which its exit will tell.
        if let Err(error) = connection.send(instruction).await {
            self.outbox.cannot("write to a worker", &error).await;
        }
    }

    async fn on_message(&mut self, message: Result<WorkerMessage, String>) {
        let outbox = self.outbox;
        match message {
            Err(error) => outbox.update(WorkerUpdate::Unreadable { error }).await,
            Ok(WorkerMessage::Progress(mut progress)) => {
                self.on_progress(&mut progress);
                outbox.update(WorkerUpdate::Progress(progress)).await;
            }
            Ok(WorkerMessage::Control(control)) => {
                if matches!(control, Control::Ready) {
                    self.tests_ahead = 0;
                }
                if let (Control::Collected { .. }, Some(snapshot)) = (&control, &self.snapshot) {
                    snapshot.release();
                }
                // Such a worker is dismissed, so what it prints on its way out does not count.
                self.output.is_muted |= matches!(
                    control,
                    Control::SnapshotStale { .. }
                        | Control::GpuContextLost
                        | Control::NeedsAllFiles
                );
                outbox.update(WorkerUpdate::Control(control)).await;
            }
            Ok(WorkerMessage::Importing(hint)) => {
                if let Some(snapshot) = &self.snapshot {
                    snapshot.preload(hint);
                }
            }
            Ok(WorkerMessage::GpuMemory { peak_bytes }) => self.peak_gpu_memory = Some(peak_bytes),
            Ok(WorkerMessage::RankOutput { rank, test, lines }) => {
                outbox.emit(Event::RankOutput { rank, test, lines }).await;
            }
            Ok(WorkerMessage::Declared { lines }) => declare_secrets(&lines, outbox).await,
            Ok(WorkerMessage::OutsideFiles { names }) => {
                outbox.emit(Event::OutsideFiles(names)).await;
            }
            Ok(WorkerMessage::SessionFailed {}) => outbox.emit(Event::SessionFailed).await,
            Ok(WorkerMessage::Header { text }) => outbox.emit(Event::Header(text)).await,
            Ok(WorkerMessage::Footer { text }) => outbox.emit(Event::Footer(text)).await,
            Ok(WorkerMessage::Warning { text }) => outbox.emit(Event::Warning(text)).await,
        }
    }

    fn on_progress(&mut self, progress: &mut Progress) {
        if let Progress::Started { .. } = progress {
            self.tests_ahead = self.tests_ahead.saturating_sub(1);
            self.output.on_test_started();
        } else if let Progress::Finishing | Progress::Done { .. } = progress {
            self.is_finishing = true;
        } else if let Progress::Finished { last, .. } = progress
            && last.outcome.is_failure()
        {
            // The worker waits for an instruction now, so the pipe holds the rest of the test's output.
            let uncaptured = self.output.recent();
            if !uncaptured.trim().is_empty() {
                let before = last.output.take().map(|text| text + "\n").unwrap_or_default();
                last.output = Some(format!("{before}---- Uncaptured ----\n{uncaptured}"));
            }
        }
    }
}

/// Never ends if there is no connection.
async fn readable(connection: Option<&Connection>) {
    match connection {
        Some(connection) => connection.socket.readable().await,
        None => std::future::pending().await,
    }
}
