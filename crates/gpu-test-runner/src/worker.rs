//! Tends one worker process from its start to its end, and passes on what it says.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Exit, Output, Process, Signal, Tree};
use gpu_test_report::one_line;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::death::{Death, Ending};
use crate::output::{self, Uncaptured};
use crate::protocol::{self, Message, Order};
use crate::schedule::{Input, WorkerId};
use crate::scratch::Door;
use crate::snapshot::Snapshot;
use crate::supervisor::{News, Outbox};
use crate::{Event, stacks};

// A cancelled run has 7 s. These, with the 2 s that `Tree::end` may take, come to 6.
const STACKS_ON_CANCEL: Duration = Duration::from_millis(1500);
const TEARDOWN_ON_CANCEL: Duration = Duration::from_secs(2);
const LAST_WORDS: Duration = Duration::from_millis(500);

const STACKS_ON_TIMEOUT: Duration = Duration::from_secs(10);
/// Helpers such as multiprocessing's resource tracker end by themselves just after their parent.
const STRAGGLERS: Duration = Duration::from_millis(500);

pub(crate) struct Launch {
    pub(crate) id: WorkerId,
    pub(crate) door: Door,
    pub(crate) capture: [PathBuf; 2],
    pub(crate) cold: Command,
    /// The snapshot to try first, and whether to be patient with it.
    pub(crate) fork: Option<(Snapshot, bool)>,
}

/// The supervisor's hold on a worker.
pub(crate) struct Reins {
    orders: mpsc::UnboundedSender<Order>,
    end: Option<oneshot::Sender<Ending>>,
}

impl Reins {
    pub(crate) fn order(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    pub(crate) fn end(&mut self, why: Ending) {
        if let Some(end) = self.end.take() {
            let _ = end.send(why);
        }
    }
}

/// Returns the reins, and a task whose last news is [`Input::Gone`].
pub(crate) fn tend(launch: Launch, outbox: Outbox) -> (Reins, impl Future<Output = ()>) {
    let (order_sender, orders) = mpsc::unbounded_channel();
    let (end_sender, mut end) = oneshot::channel();
    let task = async move {
        let Launch { id, door, capture, cold, fork } = launch;
        let started = tokio::select! {
            started = start(id, &door, cold, fork, &outbox) => started,
            _ = &mut end => Err(Ending::Interrupted),
        };
        let death = match started {
            Err(ending) => Death::silent(ending),
            Ok((tree, pipe)) => {
                let _ = outbox.send(News::Input(Input::Spawned(id))).await;
                let mut link = Link {
                    id,
                    outbox: &outbox,
                    pipe,
                    written: Uncaptured::new(),
                    done: None,
                    muted: false,
                };
                let (over, is_over) = oneshot::channel();
                let life = async {
                    let result = live(tree, end, &outbox).await;
                    drop(over);
                    result
                };
                let ((ending, stacks), ()) =
                    tokio::join!(life, link.listen(door.listener, orders, is_over));
                link.close(ending, stacks, &capture).await
            }
        };
        let _ = outbox.send(News::Input(Input::Gone(id, death))).await;
    };
    (Reins { orders: order_sender, end: Some(end_sender) }, task)
}

async fn start(
    id: WorkerId,
    door: &Door,
    cold: Command,
    fork: Option<(Snapshot, bool)>,
    outbox: &Outbox,
) -> Result<(Tree, Output), Ending> {
    let note = |how| outbox.send(News::Event(Event::Note(format!("worker {id} {how}"))));
    if let Some((snapshot, patient)) = fork
        && let Ok(started) = snapshot.fork(&door.settings, patient).await
    {
        let _ = note("was forked from the snapshot").await;
        return Ok(started);
    }
    let program = cold.get_program().display().to_string();
    let failed = |error: io::Error| Ending::NotStarted(format!("cannot start {program}: {error}"));
    let started = Tree::spawn(cold).await.map_err(failed)?;
    let _ = note("was started cold").await;
    Ok(started)
}

/// Waits for the worker to end, or ends it, and then ends all that it left behind.
async fn live(mut tree: Tree, end: oneshot::Receiver<Ending>, outbox: &Outbox) -> (Ending, String) {
    let warn = |text| outbox.send(News::Event(Event::Warning(text)));
    let ending = tokio::select! {
        biased;
        exit = tree.wait() => Ending::Exited(exit),
        why = end => why.unwrap_or(Ending::Interrupted),
    };
    let mut stacks = String::new();
    match ending {
        Ending::TimedOut { .. } => {
            let read = stacks::read(&tree.processes(), STACKS_ON_TIMEOUT).await;
            // On this signal Python prints its own stacks. One at a time, or they would be mixed.
            for process in read.unread {
                process.signal(Signal::ABORT);
                tree.settle(Duration::from_millis(200)).await;
            }
            stacks = read.text;
        }
        Ending::Interrupted => {
            stacks = stacks::read(&tree.processes(), STACKS_ON_CANCEL).await.text;
            // pytest then tears down its fixtures, which may hold things outside the tree.
            tree.signal(Signal::INTERRUPT);
            let _ = timeout(TEARDOWN_ON_CANCEL, tree.wait()).await;
        }
        _ if tree.settle(STRAGGLERS).await => {}
        _ => {
            let leaked = tree.processes();
            if !leaked.is_empty() {
                let _ = warn(describe("ended what the tests left running:", &leaked)).await;
                for process in &leaked {
                    process.signal(Signal::TERMINATE);
                }
                tree.settle(STRAGGLERS).await;
            }
        }
    }
    let stuck = tree.end().await;
    if !stuck.is_empty() {
        let ids: Vec<_> = stuck.iter().map(|process| process.id().to_string()).collect();
        let _ = warn(format!("still there after SIGKILL: pid {}", ids.join(", "))).await;
    }
    (ending, stacks)
}

fn describe(heading: &str, processes: &[Process]) -> String {
    const MOST: usize = 20;
    let mut lines = vec![heading.to_owned()];
    lines.extend(processes.iter().take(MOST).map(|process| {
        let test = process.variable("PYTEST_CURRENT_TEST");
        let from = test.map(|test| format!(", from {}", one_line(&test, 300))).unwrap_or_default();
        format!("  pid {}{from}: {}", process.id(), one_line(&process.command_line(), 300))
    }));
    lines
        .extend((processes.len() > MOST).then(|| format!("  and {} more", processes.len() - MOST)));
    lines.join("\n")
}

/// The worker's socket and its output.
struct Link<'a> {
    id: WorkerId,
    outbox: &'a Outbox,
    pipe: Output,
    written: Uncaptured,
    /// pytest's exit code.
    done: Option<i32>,
    /// Whether its output is of no more interest.
    muted: bool,
}

impl Link<'_> {
    /// Passes messages and output on, until the tree is over and both have been read to the end.
    async fn listen(
        &mut self,
        listener: UnixListener,
        mut orders: mpsc::UnboundedReceiver<Order>,
        mut is_over: oneshot::Receiver<()>,
    ) {
        let mut socket: Option<BufReader<UnixStream>> = None;
        let (mut line, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
        let (mut accepted, mut pipe_open, mut give_up) = (false, true, None);
        while give_up.is_none() || pipe_open || socket.is_some() {
            let (connected, due) = (socket.is_some(), self.written.due());
            let read_line = async { socket.as_mut()?.read_until(b'\n', &mut line).await.ok() };
            tokio::select! {
                biased;
                Ok((stream, _)) = listener.accept(), if !accepted => {
                    (socket, accepted) = (Some(BufReader::new(stream)), true);
                }
                _ = &mut is_over, if give_up.is_none() => give_up = Some(Instant::now() + LAST_WORDS),
                _ = read_line, if connected => {
                    if line.ends_with(b"\n") {
                        self.hear(&line, &mut buffer).await;
                    } else {
                        socket = None;
                    }
                    line.clear();
                }
                Some(order) = orders.recv() => {
                    if let (Some(socket), Ok(line)) = (&mut socket, protocol::line(&order)) {
                        let _ = socket.write_all(&line).await;
                    }
                }
                () = at(give_up) => break,
                () = at(due) => self.show_lines().await,
                read = self.pipe.read(&mut buffer), if pipe_open => match read {
                    Ok(length @ 1..) => self.take_in(&buffer[..length]).await,
                    _ => pipe_open = false,
                },
            }
        }
    }

    async fn hear(&mut self, line: &[u8], buffer: &mut [u8]) {
        let mut message = serde_json::from_slice(line).unwrap_or_else(|error| {
            Message::Warning(format!("worker {} sent an unreadable message: {error}", self.id))
        });
        match &mut message {
            Message::Started(..) => self.written.forget_recent(),
            Message::Stale(_) | Message::Poisoned => self.muted = true,
            Message::Done(code) => self.done = Some(*code),
            Message::Finished(attempt, _) if attempt.outcome.is_failure() => {
                // The worker waits for an order now, so the pipe holds the rest of its output.
                if let Ok(length) = rustix::io::read(&self.pipe, &mut *buffer) {
                    self.take_in(&buffer[..length]).await;
                }
                let uncaptured = self.written.recent();
                if !uncaptured.trim().is_empty() {
                    let before = attempt.output.take().map(|text| text + "\n").unwrap_or_default();
                    attempt.output = Some(format!("{before}---- Uncaptured ----\n{uncaptured}"));
                }
            }
            _ => {}
        }
        let _ = self.outbox.send(News::Input(Input::Said(self.id, message))).await;
    }

    async fn take_in(&mut self, bytes: &[u8]) {
        self.written.push(bytes);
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

    async fn close(mut self, ending: Ending, stacks: String, capture: &[PathBuf; 2]) -> Death {
        // After any other ending, a failure shows the output.
        if matches!(self.done, Some(code @ (0..=2 | 5)) if ending == Ending::Exited(Exit::Code(code)))
        {
            let rest = self.written.take_rest();
            self.show(rest).await;
        }
        Death { ending, stacks, output: output::take_captured(capture) + &self.written.recent() }
    }
}

/// Never ends if there is no such time.
pub(crate) async fn at(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
