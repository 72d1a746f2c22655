//! The controller of parallel workers: a pytest that runs no tests, and is the host.
//!
//! It starts as the first worker, since only pytest's options tell whether one is needed. It then
//! holds no slot and no GPU, and is one of `workers` again only while it ends the session.

use super::PytestCore;
use super::hosting::Host;
use super::workers::Worker;
use crate::core::activity::Phase;
use crate::core::blame;
use crate::core::stop::Stop;
use crate::gpu::Lease;
use crate::protocol::{
    Command, Control, Ending, ExitReport, Instruction, Progress, WorkerId, WorkerUpdate,
};

const FAULT: &str = "(controller)";
const DIED: &str = "the pytest that controls the workers has ended";

pub(super) struct Controller {
    pub(super) process: Worker,
    /// Whether it has yet to pass on the last events that it was sent.
    is_busy: bool,
}

impl PytestCore {
    pub(super) fn is_controller(&self, id: WorkerId) -> bool {
        matches!(&self.hosting.host, Host::Controller(controller) if controller.process.id == id)
    }

    pub(super) fn on_controlling(&mut self, id: WorkerId) {
        let Some(mut process) = self.remove_worker(id) else { return };
        process.lease = Lease::default();
        process.activity.phase = Phase::Testing;
        process.activity.set_clock_running(false, self.now);
        self.pools.slots = self.config.as_ref().map_or(1, |config| config.workers.max(1));
        self.hosting.host = Host::Controller(Controller { process, is_busy: false }.into());
    }

    pub(super) fn on_controller_update(&mut self, update: WorkerUpdate) {
        let Some(Controller { process, is_busy }) = self.hosting.controller() else { return };
        let activity = &mut process.activity;
        match update {
            WorkerUpdate::Control(Control::Ready) => {
                *is_busy = false;
                activity.set_clock_running(false, self.now);
            }
            WorkerUpdate::Control(Control::NodeConfigured { worker, setup }) => {
                self.commands.push(Command::Send { worker, request: Instruction::Join { setup } });
            }
            WorkerUpdate::Progress(Progress::Halted { reason, by_pytest_exit }) => {
                let worker = process.id;
                self.stop.get_or_insert(Stop::Halted {
                    reason,
                    worker,
                    by_pytest_exit,
                    exit_code: None,
                });
            }
            WorkerUpdate::Progress(Progress::InternalError { traceback }) => {
                activity.internal_error = Some(traceback);
            }
            WorkerUpdate::Progress(Progress::Finishing) => {
                *is_busy = true;
                activity.is_finishing = true;
                activity.allow_long_task(self.now);
            }
            WorkerUpdate::Progress(Progress::Done { exit_code, .. }) => {
                activity.exit_code = Some(exit_code);
            }
            WorkerUpdate::Unreadable { error } => {
                self.commands.extend(process.kill(Ending::Interrupted));
                let mut fault = blame::unreadable_message(&error);
                fault.id = self.results.unique_id(&fault.id);
                self.report_unexcused(fault);
            }
            _ => {}
        }
    }

    /// Sends what has happened, once the controller has dealt with the last events.
    pub(super) fn update_controller(&mut self) {
        let Host::Controller(controller) = &mut self.hosting.host else { return };
        if !controller.is_busy && !self.hosting.events.is_empty() {
            controller.is_busy = true;
            controller.process.activity.allow_long_task(self.now);
            let request = Instruction::CatchUp { events: std::mem::take(&mut self.hosting.events) };
            self.commands.push(Command::Send { worker: controller.process.id, request });
        }
    }

    /// With every result final, has the controller end the session as soon as it is free.
    pub(super) fn conclude_controller(&mut self) {
        let is_free = |it: &mut Controller| !it.is_busy && !it.process.activity.is_killed();
        if !self.hosting.controller().is_some_and(is_free) {
            return;
        }
        let Host::Controller(controller) = std::mem::take(&mut self.hosting.host) else { return };
        let mut process = controller.process;
        process.activity.phase = Phase::Exiting;
        process.activity.restart_clock(self.now, self.options.timeout);
        // As with xdist, it is the controller's exit status that may allow a suite to be empty.
        process.tests_reported = Some(self.counts.tests_collected);
        let id = process.id;
        self.workers.insert(id, process);
        let events = std::mem::take(&mut self.hosting.events);
        self.conclude(id, events);
    }

    /// The controller has ended before the suite has. Its plugins may have served the workers.
    pub(super) fn on_controller_exit(&mut self, report: &ExitReport) {
        let gone = Host::Gone { is_whole: false };
        let Host::Controller(controller) = std::mem::replace(&mut self.hosting.host, gone) else {
            return;
        };
        let mut process = controller.process;
        process.activity.on_exit(&report.ending, self.now);
        let is_blameless = self.note_exit_status(&process, report);
        let root = &self.options.root;
        if let Some(mut fault) = blame::blame(&mut process.activity, report, is_blameless, root) {
            fault.id = FAULT.into();
            self.report_unexcused(fault);
        }
        let reason = DIED.into();
        let died =
            Stop::Halted { reason, worker: process.id, by_pytest_exit: false, exit_code: None };
        let stop = self.stop.take().unwrap_or(died);
        self.interrupt(stop);
    }
}
