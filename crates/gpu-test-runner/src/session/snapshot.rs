//! The runner's side of the snapshot: a Python process that preloads libraries and forks workers.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpu_test_process::{Excerpt, Output, Tree};
use gpu_test_report::one_line;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::Incoming;
use super::connection::Connection;
use super::forking::{NewTree, send};
use super::source::Source;
use crate::Event;
use crate::os::socket::Listener;
use crate::protocol::{PreloadHint, SnapshotMessage, SnapshotRequest, WorkerUpdate};

pub(crate) const IS_POSSIBLE: bool = true;
/// After this long with no new hint, the first worker is taken to have begun its slow imports.
const QUIET: Duration = Duration::from_millis(300);

type Sender = mpsc::Sender<Incoming<WorkerUpdate>>;
type Requests = mpsc::UnboundedReceiver<Request>;

/// A handle on the snapshot.
#[derive(Clone)]
pub(crate) struct Snapshot(mpsc::UnboundedSender<Request>);

enum Request {
    SetEager(bool),
    Preload(PreloadHint),
    Fork(Fork),
    Release,
}

struct Fork {
    settings_file: PathBuf,
    /// The socket of the new worker's keeper, and the pipe for the worker's output.
    descriptors: [OwnedFd; 2],
    waits: bool,
}

impl Snapshot {
    /// Returns the handle, and a task that runs until the event loop closes `sender`.
    ///
    /// The process starts only when it is needed, so a run with one worker never pays for it.
    pub(crate) fn new(
        source: Source,
        listener: Listener,
        sender: Sender,
    ) -> (Self, impl Future<Output = ()>) {
        let (handle, requests) = mpsc::unbounded_channel();
        let task = async move {
            let mut tree = None;
            let serving = serve(source, listener, requests, &mut tree, &sender);
            tokio::select! {
                biased;
                () = sender.closed() => {}
                // A failed snapshot's tree holds the workers that it forked, which may be running.
                () = serving => sender.closed().await,
            }
            if let Some(tree) = tree {
                // The clean-up processes of forked workers are in this tree too.
                tree.end().await;
            }
        };
        (Self(handle), task)
    }

    /// Sets whether to preload at once, or only when a worker is to be forked. Preloading takes a
    /// CPU from the tests, so it pays only if forks are sure to follow.
    pub(crate) fn set_eager(&self, is_eager: bool) {
        let _ = self.0.send(Request::SetEager(is_eager));
    }

    pub(super) fn preload(&self, hint: PreloadHint) {
        let _ = self.0.send(Request::Preload(hint));
    }

    /// Forks the workers that wait for preload hints.
    pub(super) fn release(&self) {
        let _ = self.0.send(Request::Release);
    }

    /// Forks a worker, after preloading every hint so far. Fails if the snapshot is not available.
    ///
    /// If `waits` is set, the fork also waits for the hints of a worker that is just starting.
    /// Otherwise all workers would be forked from an empty snapshot, and each would import torch.
    pub(super) async fn fork(&self, settings: &Path, waits: bool) -> io::Result<(Tree, Output)> {
        let (tree, descriptors) = NewTree::open()?;
        let fork = Fork { settings_file: settings.into(), descriptors, waits };
        drop(self.0.send(Request::Fork(fork)));
        tree.adopt().await
    }
}

/// Returns when the snapshot has failed. Requests are then dropped, so workers start cold.
async fn serve(
    source: Source,
    mut listener: Listener,
    mut requests: Requests,
    tree: &mut Option<Tree>,
    sender: &Sender,
) {
    let mut backlog = Vec::new();
    let mut is_needed = false;
    while !is_needed {
        let Some(request) = requests.recv().await else { return };
        is_needed = matches!(request, Request::SetEager(true) | Request::Fork(_));
        backlog.push(request);
    }
    let Ok((started, mut output)) = source.start().await else { return };
    *tree = Some(started);

    let talk = async {
        let (socket, _) = listener.accept().await?;
        let writer = socket.registered()?;
        tokio::select! {
            result = forward(&writer, backlog, requests) => result,
            () = forward_notes(Connection::new(socket), sender) => Ok(()),
        }
    };
    let mut last_output = Excerpt::new(400);
    let drain = async {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = output.read(&mut buffer).await {
            last_output.push(&buffer[..length]);
        }
    };
    tokio::select! { biased; _ = talk => {}, () = drain => {} }
    let note = format!("the snapshot ended, so workers start cold. {}", last_output.text());
    let _ = sender.send(Incoming::Event(Event::Note(one_line(&note, 500)))).await;
}

/// Forwards the `early` requests, which came before the snapshot had started, and then the `later`.
async fn forward(socket: &UnixStream, early: Vec<Request>, mut later: Requests) -> io::Result<()> {
    let mut early = early.into_iter();
    let mut hints = Vec::new();
    let mut waiting = Vec::new();
    let mut latest = Instant::now();
    let mut is_eager = false;
    loop {
        let request = tokio::select! {
            biased;
            Some(request) = async { early.next() } => request,
            request = later.recv() => request.ok_or(io::ErrorKind::BrokenPipe)?,
            () = sleep_until(latest + QUIET), if !waiting.is_empty() => Request::Release,
        };
        let mut forks = Vec::new();
        match request {
            Request::SetEager(wanted) => is_eager = wanted,
            Request::Preload(hint) => hints.push(hint),
            Request::Fork(fork) if fork.waits => waiting.push(fork),
            Request::Fork(fork) => forks.push(fork),
            Request::Release => forks.append(&mut waiting),
        }
        latest = Instant::now();
        if is_eager || !waiting.is_empty() || !forks.is_empty() {
            for hint in hints.drain(..) {
                send(socket, &SnapshotRequest::Preload(hint), &[]).await?;
            }
        }
        for Fork { settings_file, descriptors, .. } in forks {
            send(socket, &SnapshotRequest::Fork { settings_file }, &descriptors).await?;
        }
    }
}

/// Returns when the snapshot hangs up, or sends a line that cannot be parsed.
async fn forward_notes(mut connection: Connection, sender: &Sender) {
    while connection.is_open {
        connection.socket.readable().await;
        for message in connection.receive() {
            let Ok(SnapshotMessage::Note { text }) = message else { return };
            let _ = sender.send(Incoming::Event(Event::Note(text))).await;
        }
    }
}
