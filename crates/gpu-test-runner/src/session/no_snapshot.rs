//! Stands in for `snapshot.rs` where workers cannot be forked: Windows has no `fork`, and the
//! system libraries of macOS do not survive one.

#![allow(clippy::unused_self, clippy::unused_async, reason = "these mirror `snapshot.rs`")]

use std::io;
use std::path::Path;

use gpu_test_process::{Output, Tree};
use tokio::sync::mpsc;

use super::Incoming;
use super::source::Source;
use crate::os::socket::Listener;
use crate::protocol::{PreloadHint, WorkerUpdate};

pub(crate) const IS_POSSIBLE: bool = false;

type Sender = mpsc::Sender<Incoming<WorkerUpdate>>;

#[derive(Clone)]
pub(crate) struct Snapshot;

impl Snapshot {
    pub(crate) fn new(_: Source, _: Listener, _: Sender) -> (Self, impl Future<Output = ()>) {
        (Self, async {})
    }

    pub(crate) fn set_eager(&self, _: bool) {}

    pub(super) fn preload(&self, _: PreloadHint) {}

    pub(super) fn release(&self) {}

    pub(super) async fn fork(&self, _: &Path, _: bool) -> io::Result<(Tree, Output)> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
