//! What it means when a test ends, a worker is gone, or the last worker is.

use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Outcome};

use super::state::{Phase, Pool, PoolId, Running, Scope, Stop, Worker};
use super::{Command, Schedule, WorkerId};
use crate::death::{Death, Ending};
use crate::protocol::progress::Location;
use crate::protocol::worker::Resources;

/// After this many workers in a row die before any test, the next would too.
const FAILED_STARTS: u32 = 3;
// pytest's exit codes.
const TESTS_FAILED: i32 = 1;
const USAGE_ERROR: i32 = 4;
const NO_TESTS: i32 = 5;

impl Schedule {
    /// Reports an attempt, or queues the next one.
    pub(super) fn settle(
        &mut self,
        pool: PoolId,
        running: &Running,
        mut attempt: Attempt,
        mut earlier: Vec<Attempt>,
    ) {
        let test = running.test;
        attempt.worker = Some(running.worker);
        crate::clock::date(running.since, &mut earlier, &mut attempt);
        if attempt.outcome.is_failure() && attempt.file.is_none() {
            (attempt.file, attempt.line) = (Some(self.ledger.file(test).into()), running.line);
        }
        let command = self.ledger.attempted(test, attempt, earlier);
        if !matches!(command, Command::Report(..)) {
            let id = self.ledger.id(test).split("::").next().unwrap_or_default().to_owned();
            let mut retry =
                Pool::new(Scope::File(Location { path: self.ledger.file(test).into(), id }));
            (retry.known, retry.is_retry, retry.cold) = (true, true, self.pools[pool].cold);
            retry.need = self.pools[pool].need;
            retry.queue.push_back(test);
            self.open.push_front(self.pools.len());
            self.pools.push(retry);
        }
        self.commands.push(command);
    }

    /// Whether this is a retry that collects less than the first attempt's worker did.
    pub(super) fn is_narrow_retry(&self, pool: PoolId) -> bool {
        self.pools[pool].is_retry
            && self.pools[pool].scope != Scope::All
            && self.pools[0].scope == Scope::All
    }

    /// Has a retry collect everything, since its file needs what other files do on import.
    pub(super) fn widen(&mut self, pool: PoolId) {
        self.pools[pool].scope = Scope::All;
        self.pools[pool].skip = self.pools[0].skip.clone();
    }

    pub(super) fn bury(&mut self, id: WorkerId, death: &Death) {
        let Some(mut worker) = self.workers.remove(&id) else { return };
        let (pool, running) = (worker.pool, worker.running.take());
        self.give_back(pool, std::mem::take(&mut worker.claim));
        self.cards.release(&worker.lease);
        if let Some((running, attempt, earlier)) = worker.in_doubt.take() {
            self.settle(pool, &running, attempt, earlier);
        }
        let mut halted = false;
        if let Some(Stop::Halted { by, code, .. }) = &mut self.stop
            && *by == id
        {
            *code = worker.confirmed_status(death);
            halted = code.is_some();
        }
        if worker.has_started_a_test {
            self.pools[pool].failed_starts = 0;
        }

        let is_excused = halted || death.ending == Ending::Interrupted;
        match running {
            _ if worker.phase == Phase::Dismissed => {
                self.give_back(pool, running.iter().map(|running| running.test).collect());
            }
            Some(running) if is_excused => self.cut_short(pool, running, death),
            Some(running) => self.blame_test(&worker, running, death),
            None if is_excused => {}
            None if worker.fed || worker.phase == Phase::Exiting => self.judge_exit(&worker, death),
            None if self.is_narrow_retry(pool) => self.widen(pool),
            None => self.judge_start(id, &worker, death),
        }
    }

    fn cut_short(&mut self, pool: PoolId, mut running: Running, death: &Death) {
        let attempt = running.failing.take().unwrap_or_else(|| {
            let mut attempt = death.as_attempt(Outcome::Unfinished, "", &self.options.root);
            let Attempt { cause, message, .. } = self.unfinished();
            (attempt.cause, attempt.message) = (cause, message);
            attempt
        });
        self.settle(pool, &running, attempt, Vec::new());
    }

    fn blame_test(&mut self, worker: &Worker, mut running: Running, death: &Death) {
        self.restarts += 1;
        let when = if running.failing.is_some() { "after the test had failed" } else { "" };
        let mut attempt = self.autopsy(worker, death, Outcome::Failed, when);
        attempt.duration = match death.ending {
            Ending::TimedOut { after } => after,
            _ => worker.busy_for,
        }
        .as_secs_f64();
        if let Some(failure) = running.failing.take() {
            let then = attempt.traceback.as_ref().or(attempt.message.as_ref());
            attempt.traceback = then.map(|then| format!("{}\n\nThen: {then}", failure.details()));
        }
        self.settle(worker.pool, &running, attempt, Vec::new());
    }

    /// A worker ended with no test running, after it had collected.
    fn judge_exit(&mut self, worker: &Worker, death: &Death) {
        let (name, attempt) = match worker.confirmed_status(death) {
            _ if worker.phase != Phase::Exiting => {
                self.restarts += 1;
                self.count_failed_start(worker);
                (
                    "(between tests)",
                    self.autopsy(worker, death, Outcome::Error, "between two tests"),
                )
            }
            Some(0 | NO_TESTS) => return,
            // With retries, a worker keeps its failures out of its exit code: they may yet pass.
            Some(TESTS_FAILED) if worker.saw_failure && self.options.retries == 0 => return,
            Some(status) if worker.internal_error.is_none() => {
                let mut attempt = Attempt::new(Outcome::Error);
                attempt.message = Some(format!(
                    "a plugin, such as a coverage threshold, failed the session: \
                     pytest exited with code {status}"
                ));
                ("(session)", attempt)
            }
            _ => ("(exit)", self.autopsy(worker, death, Outcome::Error, "after its last test")),
        };
        self.report_fault(worker.pool, name, attempt);
    }

    /// A worker ended before it had collected.
    fn judge_start(&mut self, id: WorkerId, worker: &Worker, death: &Death) {
        let pool = &mut self.pools[worker.pool];
        let is_file = matches!(pool.scope, Scope::File(_));
        if let Some(place) = worker.place().filter(|_| worker.status != Some(USAGE_ERROR)).cloned()
        {
            self.restarts += u32::from(!pool.skip.contains(&place.path));
            pool.skip.push(place.path.clone());
            pool.abandoned |= is_file;
            let attempt = self.autopsy(worker, death, Outcome::Error, "while being collected");
            self.uncollected(place.id.clone(), attempt, Some(place));
            return;
        }
        if worker.status == Some(USAGE_ERROR) && !worker.uncollected.is_empty() {
            // An argument names a test in a file that gave none. The other files can still run.
            pool.skip.extend(worker.uncollected.iter().map(|place| place.path.clone()));
            pool.abandoned |= is_file;
            self.count_failed_start(worker);
            return;
        }
        if let Some(misuse) = self.misuse(id, worker, death) {
            self.stop.get_or_insert(misuse);
            return;
        }
        let attempt = self.autopsy(worker, death, Outcome::Error, "while pytest was starting");
        let is_alone = self.members(worker.pool).next().is_none();
        let pool = &mut self.pools[worker.pool];
        pool.abandoned |= !pool.known && is_alone;
        match pool.scope.clone() {
            Scope::File(place) | Scope::Listing(Some(place)) if !pool.known => {
                self.uncollected(place.id.clone(), attempt, Some(place));
            }
            _ => self.report_fault(worker.pool, "(start-up)", attempt),
        }
        self.count_failed_start(worker);
    }

    /// Whether the worker's end shows that the arguments or the interpreter are wrong.
    fn misuse(&self, id: WorkerId, worker: &Worker, death: &Death) -> Option<Stop> {
        let (output, python) = (death.output.trim(), self.options.python.display());
        let pool = &self.pools[worker.pool];
        let (problem, hint) = match (&death.ending, worker.status) {
            _ if pool.known || matches!(pool.scope, Scope::Listing(Some(_))) => return None,
            (_, Some(USAGE_ERROR)) => (format!("pytest could not start\n{output}"), None),
            _ if id > 0 => return None,
            (Ending::NotStarted(why), _) => {
                (why.clone(), Some("give the path of a Python interpreter"))
            }
            (Ending::Exited(exit @ Exit::Code(_)), None) if worker.phase == Phase::Starting => (
                format!("{python} ended with {exit} before pytest had started\n{output}"),
                Some("it must be Python 3.7 or later, with pytest installed"),
            ),
            (_, Some(0)) => (format!("pytest ended without collecting tests\n{output}"), None),
            _ => return None,
        };
        Some(Stop::Misuse { problem: problem.trim_end().into(), hint: hint.map(String::from) })
    }

    fn count_failed_start(&mut self, worker: &Worker) {
        let pool = &mut self.pools[worker.pool];
        pool.failed_starts += u32::from(!worker.has_started_a_test);
        pool.abandoned |= pool.failed_starts >= FAILED_STARTS;
    }

    fn autopsy(&self, worker: &Worker, death: &Death, outcome: Outcome, when: &str) -> Attempt {
        let mut attempt = death.as_attempt(outcome, when, &self.options.root);
        if worker.status == Some(USAGE_ERROR) {
            (attempt.cause, attempt.message) = (None, Some("pytest could not start".into()));
        }
        if let Some(error) = &worker.internal_error {
            let last = error.lines().next_back().unwrap_or_default();
            attempt.message = Some(format!("pytest had an internal error: {last}"));
            attempt.traceback = Some(error.clone());
        }
        attempt
    }

    fn report_fault(&mut self, pool: PoolId, name: &str, attempt: Attempt) {
        let name = match &self.pools[pool].scope {
            Scope::File(place) => format!("{} {name}", place.id),
            _ => name.to_owned(),
        };
        self.commands.push(self.ledger.fault(&name, attempt));
    }

    /// With no worker left: has coverage reported, and then closes whatever has no result.
    pub(super) fn wind_up(&mut self) {
        let may_report = !self.is_interrupted() && !self.ledger.is_empty();
        if std::mem::take(&mut self.coverage_is_due) && may_report {
            self.pools.push(Pool { known: true, ..Pool::new(Scope::Nothing) });
            let lease = self.cards.lease(Resources::default()).unwrap_or_default();
            self.spawn(self.pools.len() - 1, lease);
            return;
        }
        self.finished = true;
        self.release_held();
        for pool in 0..self.pools.len() {
            let unfinished = if self.is_stranded(pool) { self.strand() } else { self.unfinished() };
            let pool = &mut self.pools[pool];
            for test in pool.queue.drain(..) {
                self.commands.push(self.ledger.abandon(test, unfinished.clone()));
            }
            if let (Scope::File(place) | Scope::Listing(Some(place)), false, false) =
                (&pool.scope, pool.known, pool.abandoned)
            {
                let id = place.id.clone();
                self.uncollected(id, unfinished, None);
            }
        }
    }

    fn unfinished(&self) -> Attempt {
        let mut attempt = Attempt::new(Outcome::Unfinished);
        attempt.cause = self.stop.as_ref().and_then(Stop::cause);
        let reason = self.stop.as_ref().map(Stop::reason);
        attempt.message =
            Some(reason.unwrap_or_else(|| "no worker could be started for it".into()));
        attempt
    }
}
