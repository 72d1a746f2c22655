//! Tends one worker process from its start to its end.

use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use gpu_test_process::{Output, Process, Signal, Tree};
use gpu_test_report::one_line;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::death::{Death, Ending};
use crate::link::Link;
use crate::protocol::settings::CaptureFiles;
use crate::protocol::worker::Order;
use crate::schedule::{Input, WorkerId};
use crate::scratch::Door;
use crate::snapshot::Snapshot;
use crate::supervisor::{News, Outbox};
use crate::system::processes::{abort, interrupt_guests};
use crate::{Event, Monitor, stacks};

// A cancelled run has 7 s. Killing may take 2 more, and reading what is left half of one.
const STACKS_ON_CANCEL: Duration = Duration::from_millis(1500);
const TEARDOWN_ON_CANCEL: Duration = Duration::from_secs(2);

const BETWEEN_SAMPLES: Duration = Duration::from_millis(250);
pub(crate) const STACKS_ON_TIMEOUT: Duration = Duration::from_secs(10);
/// Helpers such as multiprocessing's resource tracker end by themselves just after their parent.
const STRAGGLERS: Duration = Duration::from_millis(500);

pub(crate) struct Launch {
    pub(crate) id: WorkerId,
    pub(crate) door: Door,
    pub(crate) capture: CaptureFiles,
    pub(crate) cold: Command,
    /// The snapshot to try first, and whether to be patient with it.
    pub(crate) fork: Option<(Snapshot, bool)>,
    pub(crate) monitor: Option<Arc<dyn Monitor>>,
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
        let Launch { id, door, capture, cold, fork, monitor } = launch;
        let started = tokio::select! {
            started = start(id, &door, cold, fork, &outbox) => started,
            _ = &mut end => Err(Ending::Interrupted),
        };
        let death = match started {
            Err(ending) => Death::silent(ending),
            Ok((mut tree, pipe)) => {
                let _ = outbox.send(News::Input(Input::Spawned(id))).await;
                let mut link = Link::new(id, &outbox, pipe);
                let (over, is_over) = oneshot::channel();
                let life = async {
                    let ending = watch(id, &mut tree, end, monitor, &outbox).await;
                    let result = clear_up(tree, ending, None, &outbox).await;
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

/// Waits for the worker to end or to be condemned, reporting its GPU memory whenever that has grown.
async fn watch(
    id: WorkerId,
    tree: &mut Tree,
    mut end: oneshot::Receiver<Ending>,
    monitor: Option<Arc<dyn Monitor>>,
    outbox: &Outbox,
) -> Ending {
    let mut peak = 0;
    loop {
        tokio::select! {
            biased;
            exit = tree.wait() => return Ending::Exited(exit),
            why = &mut end => return why.unwrap_or(Ending::Interrupted),
            () = sleep(BETWEEN_SAMPLES), if monitor.is_some() => {}
        }
        let bytes = monitor.as_ref().map_or(0, |monitor| held_by(tree, &monitor.memory()));
        if bytes > peak {
            peak = bytes;
            let _ = outbox.send(News::GpuMemory(id, peak)).await;
        }
    }
}

fn held_by(tree: &Tree, usage: &[(u32, u64)]) -> u64 {
    let ours = if usage.is_empty() { Vec::new() } else { tree.processes() };
    let is_ours = |pid: u32| ours.iter().any(|process| process.id().cast_unsigned() == pid);
    usage.iter().filter(|&&(pid, _)| is_ours(pid)).map(|(_, bytes)| bytes).sum()
}

/// Ends the leader if it has not ended, and then all that it left behind.
///
/// `guests` are the processes that run tests, where that need not be the leader.
pub(crate) async fn clear_up<I>(
    mut tree: Tree,
    ending: Ending,
    guests: Option<Vec<Process>>,
    outbox: &Outbox<I>,
) -> (Ending, String) {
    let warn = |text| outbox.send(News::Event(Event::Warning(text)));
    let mut stacks = String::new();
    match ending {
        Ending::TimedOut { .. } => {
            let read = stacks::read(&tree.processes(), STACKS_ON_TIMEOUT).await;
            // Python then prints its own stacks. One at a time, or they would be mixed.
            for process in read.unread {
                abort(process);
                tree.settle(Duration::from_millis(200)).await;
            }
            stacks = read.text;
        }
        Ending::Interrupted => {
            stacks = stacks::read(&tree.processes(), STACKS_ON_CANCEL).await.text;
            // pytest then tears down its fixtures, which may hold things outside the tree.
            if let Some(guests) = guests {
                interrupt_guests(&tree, &guests);
                tree.settle(TEARDOWN_ON_CANCEL).await;
            } else {
                tree.signal(Signal::INTERRUPT);
                let _ = timeout(TEARDOWN_ON_CANCEL, tree.wait()).await;
            }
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
