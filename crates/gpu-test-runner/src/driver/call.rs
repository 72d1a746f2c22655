//! Runs one forked call: a script's pytest, with a core, an engine and an event loop of its own.

use std::convert::Infallible;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_test_process::{Exit, Signal};
use gpu_test_report::Status;
use tokio::sync::broadcast;

use super::event_loop::{self, Sender};
use super::pytest::PytestEngine;
use crate::core::blame::TESTS_FAILED;
use crate::core::pytest::PytestCore;
use crate::protocol::{
    AttachedMessage, CallUpdate, Control, ENDING_SIGNALS, Ending, ExitReport, Input, ParentRequest,
    Progress, WorkerId, WorkerUpdate,
};
use crate::session::Incoming;
use crate::session::calls::CallOutbox;
use crate::session::connection::Connection;
use crate::session::parent::Parent;
use crate::session::scratch::Scratch;
use crate::{Event, Options, Summary};

/// What the engine of a call needs, and what it learns of the call's end.
pub(super) struct Call {
    pub(super) parent: Parent,
    outbox: CallOutbox,
    signals: broadcast::Sender<Signal>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The worker that goes on as the program.
    host: Option<WorkerId>,
    /// pytest's exit status, if the host has returned it to a program that goes on.
    returned: Option<i32>,
    /// How the host ended, or else the latest worker.
    ending: Option<Ending>,
    /// The latest signal that was meant to end the call.
    signal: Option<Signal>,
    /// Why the engine cannot run this pytest, if that was found before any test was announced.
    refusal: Option<String>,
    has_results: bool,
    has_nothing_to_run: bool,
}

/// How a call has ended.
pub(super) struct CallEnd {
    /// `None` if there was nothing to run.
    pub(super) summary: Option<Summary>,
    /// pytest's exit status, if that is known.
    pub(super) exit_code: Option<i32>,
    pub(super) request: ParentRequest,
}

impl Call {
    pub(super) fn new(parent: Parent, outbox: CallOutbox) -> Self {
        let signals = broadcast::Sender::new(16);
        Self { parent, outbox, signals, state: Mutex::default() }
    }

    pub(super) fn signals(&self) -> broadcast::Receiver<Signal> {
        self.signals.subscribe()
    }

    /// A task that tells the core of the signals.
    pub(super) fn pass_on_signals(
        &self,
        sender: Sender<PytestCore>,
    ) -> impl Future<Output = ()> + use<> {
        let mut signals = self.signals();
        async move {
            loop {
                let signal = tokio::select! {
                    Ok(signal) = signals.recv() => signal,
                    () = sender.closed() => return,
                };
                let _ = sender.send(Incoming::Input(Input::Signalled { signal })).await;
            }
        }
    }

    pub(super) fn on_update(&self, worker: WorkerId, update: &WorkerUpdate) {
        let mut state = lock(&self.state);
        match update {
            WorkerUpdate::Control(Control::Hosting) => state.host = Some(worker),
            WorkerUpdate::Control(Control::NothingToRun) => state.has_nothing_to_run = true,
            WorkerUpdate::Control(Control::Refused { problem, .. }) if !state.has_results => {
                state.refusal = Some(problem.clone());
                let _ = self.signals.send(Signal::KILL);
            }
            WorkerUpdate::Progress(Progress::Done { exit_code, will_exit: false }) => {
                state.returned = Some(*exit_code);
                self.outbox.mark_returned();
            }
            _ => {}
        }
    }

    /// How the rest of the program ends is not the session's concern, but the script's.
    pub(super) fn on_exit(&self, worker: WorkerId, report: &mut ExitReport) {
        let mut state = lock(&self.state);
        if state.host.is_none_or(|host| host == worker) {
            state.ending = Some(report.ending.clone());
        }
        if let Some(code) = state.returned.filter(|_| state.host == Some(worker)) {
            report.ending = Ending::Exited(Exit::Code(code));
        }
    }

    /// An error says why the parent has to run pytest itself.
    pub(super) async fn run(
        &self,
        options: &Options,
        run_folder: &Path,
        connection: &mut Connection,
        cancel: impl Future<Output = String>,
    ) -> Result<CallEnd, String> {
        let scratch = Scratch::for_call(run_folder, options).map_err(|error| error.to_string())?;
        let engine = PytestEngine::new(options, &scratch, Some(self));
        let mut is_red = false;
        let on_event = |event: Event| {
            let mut state = lock(&self.state);
            if state.refusal.is_none() {
                state.has_results |= matches!(event, Event::Collected(_) | Event::Started(_));
                is_red |= matches!(&event, Event::Finished(test) if test.outcome.is_failure());
                self.outbox.send(CallUpdate::Event(event));
            }
        };
        self.outbox.send(CallUpdate::Began);
        let running = event_loop::run(options, PytestCore::new(options), engine, cancel, on_event);
        let summary = tokio::select! {
            summary = running => summary.map_err(|error| error.to_string())?,
            never = self.listen(connection) => match never {},
        };
        let state = std::mem::take(&mut *lock(&self.state));
        if let Some(refusal) = state.refusal {
            return Err(refusal);
        }
        let request = state.request();
        let exit_code = state.returned.or(match request {
            ParentRequest::Exit { code } | ParentRequest::Return { code } => Some(code),
            _ => None,
        });
        let is_excused = state.has_nothing_to_run && !is_red && summary.status != Status::Cancelled;
        Ok(CallEnd { summary: Some(summary).filter(|_| !is_excused), exit_code, request })
    }

    /// Passes the parent's signals on to the workers. If the parent is killed, so are they.
    async fn listen(&self, connection: &mut Connection) -> Infallible {
        let send = |signal: Signal| {
            if ENDING_SIGNALS.contains(&signal) {
                lock(&self.state).signal = Some(signal);
            }
            let _ = self.signals.send(signal);
        };
        loop {
            let messages = connection.next().await;
            if messages.is_empty() {
                send(Signal::KILL);
                return std::future::pending().await;
            }
            for message in messages {
                if let Ok(AttachedMessage::Signalled { number }) = message {
                    send(Signal::from_number(number));
                }
            }
        }
    }
}

impl State {
    fn request(&self) -> ParentRequest {
        match (&self.ending, self.signal) {
            (Some(Ending::Exited(Exit::Code(code))), _) if self.host.is_some() => {
                ParentRequest::Exit { code: *code }
            }
            (Some(Ending::Exited(Exit::Signal(signal))), None) => {
                ParentRequest::Die { signal: signal.number() }
            }
            (_, Some(signal)) => ParentRequest::Die { signal: signal.number() },
            _ if self.host.is_some() => ParentRequest::Exit { code: TESTS_FAILED },
            (Some(Ending::Exited(Exit::Code(code))), _) => ParentRequest::Return { code: *code },
            _ => ParentRequest::Return { code: TESTS_FAILED },
        }
    }
}

/// The state is whole between any two statements, so a panic elsewhere cannot have spoiled it.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
