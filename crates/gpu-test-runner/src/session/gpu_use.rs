//! Samples what a worker's or a job's processes do on the GPUs.

use std::sync::Arc;
use std::time::Duration;

use gpu_test_process::Tree;
use tokio::time::Instant;

use super::{Outbox, sleep_until_if_any};
use crate::{Event, Monitor};

const BETWEEN_SAMPLES: Duration = Duration::from_millis(250);

pub(crate) struct GpuUse {
    monitor: Option<Arc<dyn Monitor>>,
    /// The ids of the GPUs that the processes were given.
    lease: Vec<String>,
    next_sample: Instant,
    has_warned: bool,
    /// The most bytes that the processes were seen to hold at once.
    pub(super) peak: Option<u64>,
}

impl GpuUse {
    pub(crate) fn new(monitor: Option<Arc<dyn Monitor>>, lease: Vec<String>) -> Self {
        let monitor = monitor.filter(|_| !lease.is_empty());
        let next_sample = Instant::now() + BETWEEN_SAMPLES;
        Self { monitor, lease, next_sample, has_warned: false, peak: None }
    }

    /// Never ends if there is nothing to sample.
    pub(super) async fn until_due(&self) {
        sleep_until_if_any(self.monitor.as_ref().map(|_| self.next_sample)).await;
    }

    pub(super) async fn sample<U>(&mut self, tree: &Tree, outbox: &Outbox<U>) {
        self.next_sample = Instant::now() + BETWEEN_SAMPLES;
        let Some(monitor) = &self.monitor else { return };
        let memory = monitor.memory();
        let mut elsewhere = monitor.users();
        elsewhere.retain(|(_, gpu)| !self.has_warned && !self.lease.contains(gpu));
        if memory.is_empty() && elsewhere.is_empty() {
            return;
        }
        let ours: Vec<_> = tree.processes().iter().map(|it| it.id().cast_unsigned()).collect();
        let bytes = memory.iter().filter(|(pid, _)| ours.contains(pid)).map(|(_, it)| it).sum();
        self.peak = self.peak.max(Some(bytes).filter(|&bytes| bytes > 0));
        if let Some((_, gpu)) = elsewhere.iter().find(|(pid, _)| ours.contains(pid)) {
            self.has_warned = true;
            let text = format!(
                "tests that were given GPU {} are using GPU {gpu}: something has replaced the variable \
                 that selects GPUs",
                self.lease.join(",")
            );
            outbox.emit(Event::Warning(text)).await;
        }
    }
}
