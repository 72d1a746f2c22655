//! Stands in for `parent.rs` where a script's pytest cannot be forked.

#![allow(clippy::unused_self, clippy::unused_async, reason = "these mirror `parent.rs`")]

use std::io;
use std::path::Path;

use gpu_test_process::{Output, Tree};

use super::connection::Connection;

#[derive(Clone)]
pub(crate) struct Parent;

impl Parent {
    pub(crate) fn new(_: &Connection) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) async fn fork(&self, _: &Path, _: bool) -> io::Result<(Tree, Output)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) async fn take_over(_: &mut Tree) {}
}
