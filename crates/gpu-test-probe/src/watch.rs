//! Keeps track of who holds GPU memory.

use std::collections::BTreeMap;
use std::process::Command;

use gpu_test_process::Tree;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::protocol::Message;

/// Samples GPU memory about twice a second, in a child that opens no GPU. Dropping this kills the
/// child.
#[derive(Debug)]
pub struct Watch {
    latest: watch::Receiver<Vec<(u32, u64)>>,
    /// Holds the task that owns the child. Dropping a `JoinSet` aborts its tasks.
    _reader: JoinSet<()>,
}

impl Watch {
    pub(crate) fn start(command: Command) -> Self {
        let (sender, latest) = watch::channel(Vec::new());
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            let Ok((_tree, output)) = Tree::spawn(command).await else { return };
            let mut lines = BufReader::new(output).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                let Some(Message::Sample(usages)) = Message::parse(&line) else { continue };
                let mut totals = BTreeMap::<u32, u64>::new();
                for usage in usages {
                    let Some(bytes) = usage.memory else { continue };
                    let total = totals.entry(usage.pid).or_default();
                    *total = total.saturating_add(bytes);
                }
                sender.send_replace(totals.into_iter().collect());
            }
            sender.send_replace(Vec::new());
        });
        Self { latest, _reader: reader }
    }

    /// The latest sample: each process's id, and its bytes on all GPUs together. Empty if NVML does
    /// not report them.
    pub fn latest(&self) -> Vec<(u32, u64)> {
        self.latest.borrow().clone()
    }
}
