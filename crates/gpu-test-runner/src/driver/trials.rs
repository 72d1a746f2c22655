//! Runs one suite many times, each with another selection, from one snapshot.

use std::io;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::pytest::PytestEngine;
use super::{Error, event_loop};
use crate::core::pytest::PytestCore;
use crate::session::scratch::Scratch;
use crate::session::snapshot::{self, Snapshot};
use crate::{Event, Options, Selection, Summary};

/// A series of runs of a suite. Each has one worker, which only the first run starts cold.
pub struct Trials {
    options: Options,
    scratch: Scratch,
    snapshot: Option<Snapshot>,
    /// Ending this task ends the snapshot.
    listening: Option<AbortHandle>,
    tasks: JoinSet<()>,
    is_warm: bool,
}

impl Trials {
    /// Starts no process yet.
    pub fn new(options: Options) -> io::Result<Self> {
        let scratch = Scratch::create(&options)?;
        let mut tasks = JoinSet::new();
        let (mut snapshot, mut listening) = (None, None);
        if options.fork && snapshot::IS_POSSIBLE && options.is_plain_pytest() {
            let (sender, mut notes) = mpsc::channel(64);
            let (handle, task) =
                PytestEngine::new(&options, &scratch, None).new_snapshot(sender)?;
            handle.set_eager(true);
            tasks.spawn(task);
            snapshot = Some(handle);
            listening = Some(tasks.spawn(async move { while notes.recv().await.is_some() {} }));
        }
        Ok(Self { options, scratch, snapshot, listening, tasks, is_warm: false })
    }

    /// As [`run`](super::run), with this selection.
    pub async fn run(
        &mut self,
        selection: Selection,
        cancel: impl Future<Output = String>,
        on_event: impl FnMut(Event),
    ) -> Result<Summary, Error> {
        let options = Options { selection, ..self.options.clone() };
        if !options.is_plain_pytest() {
            return super::run(&options, cancel, on_event).await;
        }
        let options = Options { fork: self.snapshot.is_some(), ..options };
        let scratch = self.scratch.for_trial(&options).map_err(Error)?;
        let is_warm = std::mem::replace(&mut self.is_warm, true);
        let engine =
            PytestEngine::new(&options, &scratch, None).sharing(self.snapshot.clone(), is_warm);
        let core = PytestCore::new(&options);
        event_loop::run(&options, core, engine, cancel, on_event).await.map_err(Error)
    }

    /// Ends the snapshot.
    pub async fn close(mut self) {
        self.listening.iter().for_each(AbortHandle::abort);
        while self.tasks.join_next().await.is_some() {}
    }
}
