//! Stands in for `snapshot.rs` where workers cannot be forked: Windows has no `fork`, and the
//! system libraries of macOS do not survive one.

#![allow(clippy::unused_self, clippy::unused_async, reason = "these mirror `snapshot.rs`")]

use std::io;
use std::path::Path;
use std::process::Command;

use gpu_test_process::{Output, Tree};
use tokio::sync::oneshot;

use crate::protocol::snapshot::PreloadHint;
use crate::supervisor::Outbox;
use crate::system::channel::Listener;

pub(crate) const IS_POSSIBLE: bool = false;

#[derive(Clone)]
pub(crate) struct Snapshot;

impl Snapshot {
    pub(crate) fn new(
        _: Command,
        _: Listener,
        _: Outbox,
        _: oneshot::Receiver<()>,
    ) -> (Self, impl Future<Output = ()>) {
        (Self, async {})
    }

    pub(crate) fn set_eager(&self, _: bool) {}

    pub(crate) fn learn(&self, _: PreloadHint) {}

    pub(crate) fn release(&self) {}

    pub(crate) async fn fork(&self, _: &Path, _: bool) -> io::Result<(Tree, Output)> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
