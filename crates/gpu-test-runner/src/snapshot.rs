//! The supervisor's side of the snapshot: a Python process that preloads libraries and forks.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream as StdUnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use gpu_test_process::{Excerpt, Output, Tree};
use gpu_test_report::one_line;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::Event;
use crate::protocol;
use crate::protocol::snapshot::{PreloadHint, SnapshotMessage, SnapshotRequest};
use crate::supervisor::{News, Outbox};
use crate::system::channel::Listener;

pub(crate) const IS_POSSIBLE: bool = true;
/// With no new lesson for this long, the first worker is taken to have its slow imports under way.
const QUIET: Duration = Duration::from_millis(300);

/// A handle on the snapshot.
#[derive(Clone)]
pub(crate) struct Snapshot(mpsc::UnboundedSender<Wish>);

enum Wish {
    Eager(bool),
    Learn(PreloadHint),
    Fork(Fork),
    Release,
}

struct Fork {
    settings: PathBuf,
    lifeline: OwnedFd,
    output: OwnedFd,
    patient: bool,
}

impl Snapshot {
    /// Returns the handle, and a task that runs until `end` is dropped.
    ///
    /// The process starts only when it is wanted, so a run with one worker never pays for it.
    pub(crate) fn new(
        command: Command,
        listener: Listener,
        outbox: Outbox,
        mut end: oneshot::Receiver<()>,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, wishes) = mpsc::unbounded_channel();
        let task = async move {
            let mut tree = None;
            tokio::select! {
                _ = &mut end => {}
                () = serve(command, listener, wishes, &mut tree, &outbox) => {
                    // Workers that it forked are in its tree, and may still be running.
                    let _ = end.await;
                }
            }
            if let Some(tree) = tree {
                let _ = timeout(Duration::from_millis(500), tree.end()).await;
            }
        };
        (Self(sender), task)
    }

    /// Whether to preload at once, or only when a worker is wanted. Preloading takes a CPU from the
    /// tests, so it pays only if forks are sure to follow.
    pub(crate) fn set_eager(&self, eager: bool) {
        let _ = self.0.send(Wish::Eager(eager));
    }

    pub(crate) fn learn(&self, lesson: PreloadHint) {
        let _ = self.0.send(Wish::Learn(lesson));
    }

    /// Lets patient workers start.
    pub(crate) fn release(&self) {
        let _ = self.0.send(Wish::Release);
    }

    /// Forks a worker, after every lesson given so far. Fails if there is no snapshot to be had.
    ///
    /// A `patient` worker also waits for the lessons of one that is just starting. Otherwise eight
    /// workers would be forked at once from an empty snapshot, and each import torch.
    pub(crate) async fn fork(&self, settings: &Path, patient: bool) -> io::Result<(Tree, Output)> {
        let (ours, theirs) = StdUnixStream::pair()?;
        let (pipe, writer) = Output::pipe()?;
        let (lifeline, output) = (theirs.into(), writer.into());
        drop(self.0.send(Wish::Fork(Fork {
            settings: settings.into(),
            lifeline,
            output,
            patient,
        })));
        Ok((Tree::adopt(ours).await?, pipe))
    }
}

/// Returns when the snapshot is of no more use. Wishes are then dropped, so workers start cold.
async fn serve(
    command: Command,
    listener: Listener,
    mut wishes: mpsc::UnboundedReceiver<Wish>,
    tree: &mut Option<Tree>,
    outbox: &Outbox,
) {
    let mut backlog = Vec::new();
    while let Some(wish) = wishes.recv().await {
        let wanted = matches!(wish, Wish::Eager(true) | Wish::Fork(_));
        backlog.push(wish);
        if wanted {
            break;
        }
    }
    let Ok((started, mut output)) = Tree::spawn(command).await else { return };
    *tree = Some(started);

    let talk = async {
        let (socket, _) = listener.0.accept().await?;
        tokio::select! {
            result = pass_on_wishes(&socket, backlog, &mut wishes) => result,
            result = pass_on_notes(&socket, outbox) => result,
        }
    };
    let mut last_words = Excerpt::new(400);
    let drain = async {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = output.read(&mut buffer).await {
            last_words.push(&buffer[..length]);
        }
    };
    tokio::select! { biased; _ = talk => {}, () = drain => {} }
    let note = format!("the snapshot ended, so workers start cold. {}", last_words.text());
    let _ = outbox.send(News::Event(Event::Note(one_line(&note, 500)))).await;
}

async fn pass_on_wishes(
    socket: &UnixStream,
    backlog: Vec<Wish>,
    wishes: &mut mpsc::UnboundedReceiver<Wish>,
) -> io::Result<()> {
    let mut backlog = backlog.into_iter();
    let (mut lessons, mut held, mut latest, mut eager) =
        (Vec::new(), Vec::new(), Instant::now(), false);
    loop {
        let wish = if let Some(wish) = backlog.next() {
            wish
        } else {
            tokio::select! {
                biased;
                wish = wishes.recv() => wish.ok_or(io::ErrorKind::BrokenPipe)?,
                () = sleep_until(latest + QUIET), if !held.is_empty() => Wish::Release,
            }
        };
        let mut forks = Vec::new();
        match wish {
            Wish::Eager(wanted) => eager = wanted,
            Wish::Learn(lesson) => lessons.push(lesson),
            Wish::Fork(fork) if fork.patient => held.push(fork),
            Wish::Fork(fork) => forks.push(fork),
            Wish::Release => forks.append(&mut held),
        }
        latest = Instant::now();
        if eager || !held.is_empty() || !forks.is_empty() {
            for lesson in lessons.drain(..) {
                send(socket, &SnapshotRequest::Preload(lesson), &[]).await?;
            }
        }
        for Fork { settings, lifeline, output, .. } in forks {
            send(
                socket,
                &SnapshotRequest::Fork { settings_file: settings },
                &[lifeline.as_fd(), output.as_fd()],
            )
            .await?;
        }
    }
}

async fn pass_on_notes(socket: &UnixStream, outbox: &Outbox) -> io::Result<()> {
    let reader = StdUnixStream::from(socket.as_fd().try_clone_to_owned()?);
    let mut lines = BufReader::new(UnixStream::from_std(reader)?).lines();
    while let Some(line) = lines.next_line().await? {
        let SnapshotMessage::Note { text: note } = serde_json::from_str(&line)?;
        let _ = outbox.send(News::Event(Event::Note(note))).await;
    }
    Ok(())
}

async fn send(
    socket: &UnixStream,
    request: &SnapshotRequest,
    mut fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let line = protocol::encode_line(request)?;
    let mut rest = &line[..];
    while !rest.is_empty() {
        let write = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                attached.push(SendAncillaryMessage::ScmRights(fds));
            }
            let data = [IoSlice::new(rest)];
            Ok(rustix::net::sendmsg(socket, &data, &mut attached, SendFlags::NOSIGNAL)?)
        };
        let sent = socket.async_io(Interest::WRITABLE, write).await?;
        (rest, fds) = (&rest[sent..], &[]);
    }
    Ok(())
}
