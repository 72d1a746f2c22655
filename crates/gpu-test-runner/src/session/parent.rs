//! The script's own process, from which the workers of a forked call are forked.

use std::io;
use std::path::Path;
use std::sync::Arc;

use gpu_test_process::{Output, Tree};
use tokio::net::UnixStream;

use super::connection::Connection;
use super::forking::{NewTree, send};
use crate::protocol::ParentRequest;

#[derive(Clone)]
pub(crate) struct Parent(Arc<UnixStream>);

impl Parent {
    pub(crate) fn new(connection: &Connection) -> io::Result<Self> {
        Ok(Self(connection.socket.registered()?.into()))
    }

    /// The new process keeps the script's standard streams. The pipe gets only its crash reports.
    pub(super) async fn fork(
        &self,
        settings: &Path,
        is_snapshot: bool,
    ) -> io::Result<(Tree, Output)> {
        let (tree, descriptors) = NewTree::open()?;
        let request = ParentRequest::Fork { settings_file: settings.into(), is_snapshot };
        send(&self.0, &request, &descriptors).await?;
        drop(descriptors);
        tree.adopt().await
    }

    /// Leaves to the job what a worker has left running.
    pub(super) async fn take_over(tree: &mut Tree) {
        tree.release().await;
    }
}
