//! Keeps track of who holds GPU memory, and of the errors that the driver reports.

use std::collections::BTreeMap;
use std::process::Command;

use gpu_test_process::Tree;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::protocol::Message;
use crate::xid::Xid;
use crate::{Fault, Usage};

/// Samples GPU memory about twice a second, and listens for Xid errors, in a child that opens no GPU.
/// Clones share that child, and dropping the last one kills it.
#[derive(Clone, Debug)]
pub struct Watch {
    seen: watch::Sender<Seen>,
    /// Holds the task that owns the child. Dropping a `JoinSet` aborts its tasks.
    _reader: std::sync::Arc<JoinSet<()>>,
}

/// Each entry has its GPU's UUID.
#[derive(Debug, Default)]
struct Seen {
    usages: Vec<(String, Usage)>,
    faults: BTreeMap<String, Fault>,
    hardware_errors: BTreeMap<String, String>,
}

impl Watch {
    pub(crate) fn start(command: Command) -> Self {
        let seen = watch::Sender::new(Seen::default());
        let sender = seen.clone();
        let mut reader = JoinSet::new();
        reader.spawn(async move {
            let Ok((_tree, output)) = Tree::spawn(command).await else { return };
            let mut lines = BufReader::new(output).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                sender.send_modify(|seen| match Message::parse(&line) {
                    Some(Message::Sample(usages)) => seen.usages = usages,
                    Some(Message::Xid { uuid, code }) => {
                        seen.faults.extend(Xid(code).fault().map(|fault| (uuid.clone(), fault)));
                        seen.hardware_errors
                            .extend(Xid(code).hardware_error().map(|it| (uuid, it)));
                    }
                    _ => {}
                });
            }
            sender.send_modify(|seen| seen.usages.clear());
        });
        Self { seen, _reader: reader.into() }
    }

    /// The latest sample: each process's id, and its bytes on all GPUs together. Empty if NVML does
    /// not report them.
    pub fn latest(&self) -> Vec<(u32, u64)> {
        let mut totals = BTreeMap::<u32, u64>::new();
        for (_, usage) in &self.seen.borrow().usages {
            let Some(bytes) = usage.memory else { continue };
            let total = totals.entry(usage.pid).or_default();
            *total = total.saturating_add(bytes);
        }
        totals.into_iter().collect()
    }

    /// The latest sample's processes: each one's id, with the UUID of a GPU that it is using.
    pub fn users(&self) -> Vec<(u32, String)> {
        self.seen.borrow().usages.iter().map(|(uuid, usage)| (usage.pid, uuid.clone())).collect()
    }

    /// The fault, if this GPU has had an Xid error since the watch began that calls for a reset.
    pub fn fault(&self, uuid: &str) -> Option<Fault> {
        self.seen.borrow().faults.get(uuid).cloned()
    }

    /// Describes this GPU's latest Xid error that ended a process's work through no fault of that
    /// process, and that calls for no reset. Each is returned only once.
    pub fn take_hardware_error(&self, uuid: &str) -> Option<String> {
        let mut error = None;
        self.seen.send_modify(|seen| error = seen.hardware_errors.remove(uuid));
        error
    }
}
