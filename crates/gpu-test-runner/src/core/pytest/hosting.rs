//! Chooses the *host*: the one session in which pytest's plugins are shown the whole suite.
//!
//! With parallel workers that is their controller. Otherwise it is the last worker, which is given the
//! results of the others as it leaves. If the last one died, a worker is started only to be the host.

use std::path::PathBuf;

use gpu_test_report::{Outcome, Test};

use super::PytestCore;
use super::controller::Controller;
use super::pools::PoolId;
use crate::Isolation;
use crate::core::stop::Stop;
use crate::protocol::{Command, Conclusion, FinalResult, HostEvent, Instruction, Scope, WorkerId};

#[derive(Default)]
pub(super) enum Host {
    /// Whichever worker turns out to be the last.
    #[default]
    Undecided,
    /// The controller, while there may be more for it to pass on.
    Controller(Box<Controller>),
    /// This process is ending the session.
    Concluding(WorkerId),
    /// The host has exited. `is_whole` means that it got to the end of its session.
    Gone { is_whole: bool },
}

#[derive(Default)]
pub(super) struct Hosting {
    pub(super) host: Host,
    /// What a controller has yet to be told. Without one, every result so far.
    pub(super) events: Vec<HostEvent>,
    quarantined: Vec<String>,
    /// Whether a worker has been started only to be the host. If that fails, another would too.
    has_tried_replay: bool,
}

impl Hosting {
    pub(super) fn controller(&mut self) -> Option<&mut Controller> {
        if let Host::Controller(controller) = &mut self.host { Some(controller) } else { None }
    }

    pub(super) fn has_controller(&self) -> bool {
        matches!(self.host, Host::Controller(_))
    }

    pub(super) fn on_worker_started(&mut self, worker: WorkerId, slot: usize) {
        if self.has_controller() {
            self.events.push(HostEvent::WorkerStarted { worker, slot });
        } else {
            self.host = Host::Undecided;
        }
    }

    pub(super) fn on_worker_ended(&mut self, worker: WorkerId, has_exit_status: bool) {
        match self.host {
            Host::Controller(_) => self.events.push(HostEvent::WorkerEnded { worker }),
            Host::Concluding(host) if host == worker => {
                self.host = Host::Gone { is_whole: has_exit_status };
            }
            _ => {}
        }
    }

    /// As under pytest, plugins hear nothing of a test that never ended.
    pub(super) fn on_result(&mut self, test: &Test, line: Option<u32>) {
        if test.outcome != Outcome::Unfinished {
            self.events.push(HostEvent::Result(FinalResult {
                id: test.id.clone(),
                worker: test.worker,
                is_reused: test.reused.is_some(),
                outcome: test.outcome,
                duration: test.duration,
                line,
                details: test.details(),
            }));
        }
    }
}

impl PytestCore {
    /// Makes the result of a test or a file final. `line` is where the test is defined.
    pub(super) fn report(&mut self, result: Test, file: Option<PathBuf>, line: Option<u32>) {
        self.hosting.on_result(&result, line);
        let command = self.results.report(result, file);
        if let Command::Report { test, .. } = &command
            && test.quarantined
            && test.outcome.is_failure()
        {
            self.hosting.quarantined.push(test.id.clone());
        }
        self.commands.push(command);
    }

    /// Makes a result final that no quarantine covers.
    pub(super) fn report_unexcused(&mut self, fault: Test) {
        self.hosting.on_result(&fault, None);
        self.commands.push(self.results.report_as_it_is(fault, None));
    }

    /// Tells a worker whose loop is over whether it is the host.
    pub(super) fn on_leaving(&mut self, id: WorkerId) {
        let is_own = |event: &HostEvent| matches!(event, HostEvent::Result(result) if result.worker == Some(id));
        // A retry that is skipped leaves the failure standing, and its plugins would see both.
        let is_overruled = self.workers.get(&id).is_some_and(|worker| {
            self.pools.get(worker.pool).is_retry && !self.hosting.events.iter().any(is_own)
        });
        if is_overruled || !self.is_last(id) {
            let request = Instruction::Conclude { host: None };
            return self.commands.push(Command::Send { worker: id, request });
        }
        self.close_waiting();
        let events = self.hosting.events.iter().filter(|event| !is_own(event)).cloned().collect();
        self.conclude(id, events);
    }

    /// Has one of `workers` end the session as the host.
    pub(super) fn conclude(&mut self, id: WorkerId, events: Vec<HostEvent>) {
        let failures = self.results.failures() + self.results.unfinished();
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.saw_failure |= failures > 0;
            if !events.is_empty() {
                worker.activity.allow_long_task(self.now);
            }
        }
        self.hosting.host = Host::Concluding(id);
        let has_tests = self.counts.tests_collected > 0 || !self.options.selection.is_all();
        let quarantined = self.hosting.quarantined.clone();
        let is_partial = self.sharding.is_partial();
        let stop = match self.stop {
            Some(Stop::Failures { count }) => Some(format!("stopping after {count} failures")),
            _ => None,
        };
        let host = Some(Conclusion { events, failures, quarantined, has_tests, is_partial, stop });
        self.commands.push(Command::Send { worker: id, request: Instruction::Conclude { host } });
    }

    /// With no worker left, the pool for one that only replays, if no other has been the host.
    pub(super) fn pool_to_replay(&mut self) -> Option<PoolId> {
        let is_hopeless = self.is_interrupted()
            || matches!(self.stop, Some(Stop::Misuse { .. } | Stop::Signalled { .. }));
        let is_needed = matches!(self.hosting.host, Host::Undecided);
        if is_hopeless || !is_needed || !self.pools.get(0).is_collected {
            return None;
        }
        if std::mem::replace(&mut self.hosting.has_tried_replay, true) {
            return None;
        }
        let is_isolated = self.options.isolation != Isolation::None;
        Some(self.pools.add_empty(if is_isolated { Scope::Nothing } else { Scope::All }))
    }

    /// Whether every result is final, so that no worker will follow this one.
    fn is_last(&mut self, id: WorkerId) -> bool {
        let Some(worker) = self.workers.get(&id) else { return false };
        if !matches!(self.hosting.host, Host::Undecided) || worker.in_doubt.is_some() {
            return false;
        }
        let is_done = worker.test.is_none() && worker.claim.is_empty();
        let own_pool = worker.pool;
        let is_stopped = self.stop.is_some();
        while (is_stopped || (is_done && self.pools.is_idle())) && self.resolve_held_skip() {}
        let has_spare_files = self.spare_files.as_ref().is_some_and(|files| !files.is_empty());
        // Isolated files that give no test are followed by a search for one.
        let may_search = self.counts.tests_collected == 0
            && self.options.isolation != Isolation::None
            && self.allows_no_tests.is_none()
            && self.results.is_green();
        let owes_a_session = self.results.is_green()
            && self.pools.without_exit_status().any(|pool| pool != own_pool);
        let has_successor = has_spare_files || may_search || owes_a_session;
        is_stopped || (is_done && self.pools.is_idle() && !has_successor)
    }
}
