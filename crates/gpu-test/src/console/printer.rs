//! Does the writing to stdout and stderr on a thread of its own. A reader that has stopped, such as a
//! pager, then holds up neither the clocks nor the reports.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// Until [`Self::start`] is called, each job is done at once.
#[derive(Default)]
pub(super) struct Printer {
    queue: OnceCell<mpsc::Sender<Job>>,
    backlog: Arc<AtomicUsize>,
}

impl Printer {
    /// Does nothing if the machine has no thread to spare.
    pub(super) fn start(&self) {
        let (sender, jobs) = mpsc::channel::<Job>();
        if thread::Builder::new().spawn(|| jobs.into_iter().for_each(|job| job())).is_ok() {
            self.queue.get_or_init(|| sender);
        }
    }

    /// `bytes` is how much memory the job holds while it waits.
    pub(super) fn submit(&self, bytes: usize, job: impl FnOnce() + Send + 'static) {
        let Some(queue) = self.queue.get() else { return job() };
        let backlog = Arc::clone(&self.backlog);
        backlog.fetch_add(bytes, Ordering::Relaxed);
        let _ = queue.send(Box::new(move || {
            job();
            backlog.fetch_sub(bytes, Ordering::Relaxed);
        }));
    }

    /// The bytes that wait to be written.
    pub(super) fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    /// Waits for all jobs so far.
    pub(super) async fn flush(&self) {
        let (is_waiting, is_done) = oneshot::channel::<()>();
        self.submit(0, move || drop(is_waiting));
        let _ = is_done.await;
    }
}
