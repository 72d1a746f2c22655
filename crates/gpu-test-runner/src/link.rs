//! A worker's socket and its output: passes orders in, and messages and output on.

use std::time::Duration;

use gpu_test_process::{Exit, Output};
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Event;
use crate::death::{Death, Ending};
use crate::output::{self, Uncaptured};
use crate::protocol;
use crate::protocol::progress::Progress;
use crate::protocol::settings::CaptureFiles;
use crate::protocol::worker::{Control, Order, WorkerMessage};
use crate::schedule::{Input, WorkerId};
use crate::supervisor::{News, Outbox};
use crate::system::channel::{Connection, Listener};

const CHUNK: usize = 1 << 16;
/// How long to read on once the tree is over. Only a process that cannot be killed takes this long.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// Waking us costs a worker a third as much as a trivial test. So while it has more than
/// `NAP_ABOVE` tests in hand, its messages are left to gather for this long.
const NAP: Duration = Duration::from_millis(5);
const NAP_ABOVE: usize = 8;

pub(crate) struct Link<'a> {
    id: WorkerId,
    outbox: &'a Outbox,
    socket: Option<Connection>,
    unheard: Vec<u8>,
    tests_in_hand: usize,
    pipe: Output,
    /// Output that waits for the messages sent before it, which tell whose it is.
    unplaced: Vec<u8>,
    written: Uncaptured,
    /// pytest's exit code.
    done: Option<i32>,
    /// Whether its output is of no more interest.
    muted: bool,
}

impl<'a> Link<'a> {
    pub(crate) fn new(id: WorkerId, outbox: &'a Outbox, pipe: Output) -> Self {
        Self {
            id,
            outbox,
            socket: None,
            unheard: Vec::new(),
            tests_in_hand: 0,
            pipe,
            unplaced: Vec::with_capacity(CHUNK),
            written: Uncaptured::new(),
            done: None,
            muted: false,
        }
    }

    /// Runs until the tree is over, and both the socket and the pipe have been read to the end.
    pub(crate) async fn listen(
        &mut self,
        mut listener: Listener,
        mut orders: mpsc::UnboundedReceiver<Order>,
        mut is_over: oneshot::Receiver<()>,
    ) {
        let (mut accepted, mut pipe_open, mut give_up) = (false, true, None);
        while give_up.is_none() || pipe_open || self.socket.is_some() {
            tokio::select! {
                biased;
                Ok((stream, _)) = listener.accept(), if !accepted => {
                    (self.socket, accepted) = (Some(stream), true);
                }
                _ = &mut is_over, if give_up.is_none() => give_up = Some(Instant::now() + LAST_WORDS),
                Some(order) = orders.recv() => drop(self.send(&order).await),
                () = at(give_up) => break,
                () = at(self.written.due()) => self.show_lines().await,
                read = self.pipe.read_buf(&mut self.unplaced), if pipe_open => {
                    pipe_open = matches!(read, Ok(1..));
                }
                () = readable(self.socket.as_ref()) => {}
            }
            let heard = self.hear_all().await;
            self.place_output().await;
            if heard && self.tests_in_hand > NAP_ABOVE {
                sleep(NAP).await;
            }
        }
    }

    pub(crate) async fn close(
        mut self,
        ending: Ending,
        stacks: String,
        capture: &CaptureFiles,
    ) -> Death {
        // After any other ending, a failure shows the output.
        if matches!(self.done, Some(code @ (0..=2 | 5)) if ending == Ending::Exited(Exit::Code(code)))
        {
            let rest = self.written.take_rest();
            self.show(rest).await;
        }
        Death { ending, stacks, output: output::take_captured(capture) + &self.written.recent() }
    }

    async fn send(&mut self, order: &Order) -> std::io::Result<()> {
        let Some(socket) = &self.socket else { return Ok(()) };
        if let Order::Run { tests, .. } = order {
            self.tests_in_hand = tests.len();
        }
        socket.write(protocol::encode_line(order)?).await
    }

    /// Passes on the messages that have arrived, and tells whether there were any.
    async fn hear_all(&mut self) -> bool {
        let Some(socket) = &mut self.socket else { return false };
        let seen = self.unheard.len();
        if !socket.read_now(&mut self.unheard) {
            self.socket = None;
        }
        let Some(end) = self.unheard[seen..].iter().rposition(|&byte| byte == b'\n') else {
            return false;
        };
        let rest = self.unheard.split_off(seen + end + 1);
        let lines = std::mem::replace(&mut self.unheard, rest);
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            self.hear(line).await;
        }
        true
    }

    async fn hear(&mut self, line: &[u8]) {
        let message = serde_json::from_slice(line).unwrap_or_else(|error| {
            let text = format!("worker {} sent an unreadable message: {error}", self.id);
            WorkerMessage::Warning { text }
        });
        let news = match message {
            WorkerMessage::Progress(mut progress) => {
                self.on_progress(&mut progress).await;
                News::Input(Input::Progress(self.id, progress))
            }
            WorkerMessage::Control(control) => {
                if matches!(control, Control::Ready) {
                    self.tests_in_hand = 0;
                }
                self.muted |=
                    matches!(control, Control::SnapshotStale { .. } | Control::GpuContextLost);
                News::Input(Input::Control(self.id, control))
            }
            WorkerMessage::Importing(hint) => News::Importing(hint),
            WorkerMessage::GpuMemory { peak_bytes } => News::GpuMemory(self.id, peak_bytes),
            WorkerMessage::RankOutput { rank, test, lines } => {
                News::Event(Event::RankOutput { rank, test, lines })
            }
            WorkerMessage::Header { text } => News::Event(Event::Header(text)),
            WorkerMessage::Footer { text } => News::Event(Event::Footer(text)),
            WorkerMessage::Warning { text } => News::Event(Event::Warning(text)),
        };
        let _ = self.outbox.send(news).await;
    }

    async fn on_progress(&mut self, progress: &mut Progress) {
        if let Progress::Started { .. } = progress {
            self.tests_in_hand = self.tests_in_hand.saturating_sub(1);
            self.written.forget_recent();
        } else if let Progress::Done { exit_code } = progress {
            self.done = Some(*exit_code);
        } else if let Progress::Finished { last, .. } = progress
            && last.outcome.is_failure()
        {
            // The worker waits for an order now, so the pipe holds the rest of its output.
            self.place_output().await;
            self.pipe.read_now(&mut self.unplaced);
            self.place_output().await;
            let uncaptured = self.written.recent();
            if !uncaptured.trim().is_empty() {
                let before = last.output.take().map(|text| text + "\n").unwrap_or_default();
                last.output = Some(format!("{before}---- Uncaptured ----\n{uncaptured}"));
            }
        }
    }

    async fn place_output(&mut self) {
        if !self.unplaced.is_empty() {
            self.written.push(&self.unplaced);
            self.unplaced.clear();
        }
        if self.written.is_full() {
            self.show_lines().await;
        }
    }

    async fn show_lines(&mut self) {
        let lines = self.written.take_lines();
        self.show(lines).await;
    }

    async fn show(&self, text: String) {
        if !self.muted && !text.trim().is_empty() {
            let _ = self.outbox.send(News::Event(Event::Output(text))).await;
        }
    }
}

async fn readable(socket: Option<&Connection>) {
    match socket {
        Some(socket) => socket.readable().await,
        None => std::future::pending().await,
    }
}

/// Never ends if there is no such time.
pub(crate) async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
