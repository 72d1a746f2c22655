//! After a crash, a timeout or a device error, the GPUs are checked before any test is blamed.
//!
//! Until then the dead worker keeps its seat and its lease.

use gpu_test_report::{Attempt, Cause, Outcome};

use super::state::{Phase, Pool, PoolId, Worker};
use super::{Command, Schedule, WorkerId};
use crate::Event;
use crate::death::{Death, Ending};

impl Schedule {
    /// Whether this result has to wait for a look at the GPUs, and so ends its worker.
    pub(super) fn is_in_doubt(&self, id: WorkerId, attempt: &Attempt) -> bool {
        let Some(worker) = self.workers.get(&id) else { return false };
        let points_at_them = matches!(attempt.cause, Some(Cause::Device | Cause::Timeout));
        attempt.outcome.is_failure()
            && self.can_check(worker)
            && (points_at_them || self.cards.spoils(&worker.lease))
    }

    pub(super) fn mourn(&mut self, id: WorkerId, death: Death) {
        let Some(worker) = self.workers.get(&id) else { return };
        let was_violent = match death.ending {
            Ending::Interrupted | Ending::NotStarted(_) => false,
            _ => worker.phase != Phase::Dismissed && worker.confirmed_status(&death).is_none(),
        };
        let is_suspect = was_violent || worker.poisoned || worker.in_doubt.is_some();
        let is_checked = is_suspect && self.can_check(worker) && !self.is_interrupted();

        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.busy_for =
            worker.clock.map(|clock| self.now.saturating_sub(clock.since)).unwrap_or_default();
        if is_checked {
            worker.condemn();
            worker.inquest = Some(death);
            let cards = worker.lease.cards.iter().filter(|&&card| !self.cards.is_withdrawn(card));
            self.commands.push(Command::Check(id, cards.copied().collect()));
        } else {
            self.bury(id, &death);
        }
    }

    /// `faults` says what is wrong with each card that failed its check.
    pub(super) fn conclude(&mut self, id: WorkerId, faults: Vec<(usize, String)>) {
        let Some(death) = self.workers.get_mut(&id).and_then(|worker| worker.inquest.take()) else {
            return;
        };
        let healthy = self.cards.healthy();
        for (card, fault) in faults {
            if self.cards.withdraw(card) {
                let name = &self.options.gpus.ids[card];
                self.commands.push(Command::Tell(Event::Warning(format!(
                    "GPU {name} is sick, and no further test gets it: {fault}"
                ))));
            }
        }
        // A card that fails can take others with it, or change the numbers that select them.
        let lease = &self.workers[&id].lease;
        let others: Vec<_> = (0..self.options.gpus.ids.len())
            .filter(|card| !self.cards.is_withdrawn(*card) && !lease.cards.contains(card))
            .collect();
        if self.cards.healthy() < healthy && !others.is_empty() && !self.is_interrupted() {
            self.workers.entry(id).and_modify(|worker| worker.inquest = Some(death));
            self.commands.push(Command::Check(id, others));
        } else if self.cards.spoils(lease) {
            self.acquit(id);
        } else {
            self.bury(id, &death);
        }
    }

    /// The card is to blame, so what the worker was doing is done again as if for the first time.
    fn acquit(&mut self, id: WorkerId) {
        let Some(mut worker) = self.workers.remove(&id) else { return };
        self.cards.release(&worker.lease);
        self.restarts -= u32::from(worker.poisoned);
        if let Some(running) = worker.running.or(worker.in_doubt.map(|(running, ..)| running)) {
            let sick = worker.lease.cards.iter().filter(|&&card| self.cards.is_withdrawn(card));
            let names: Vec<_> = sick.map(|&card| self.options.gpus.ids[card].as_str()).collect();
            let test = self.ledger.id(running.test);
            let text = format!(
                "{test} failed on the sick GPU {}, which does not count against it",
                names.join(",")
            );
            self.commands.push(Command::Tell(Event::Warning(text)));
            worker.claim.push_front(running.test);
        }
        self.give_back(worker.pool, worker.claim);
    }

    /// Closes the queued tests whose marks ask for more GPUs than are left.
    pub(super) fn strand_the_too_big(&mut self, pool: PoolId) {
        let healthy = self.cards.healthy();
        if self.ledger.most_gpus() <= healthy {
            return;
        }
        for test in std::mem::take(&mut self.pools[pool].queue) {
            if self.ledger.gpus(test) <= healthy {
                self.pools[pool].queue.push_back(test);
            } else {
                let attempt = self.strand();
                self.commands.push(self.ledger.abandon(test, attempt));
            }
        }
    }

    /// Whether the pool still has work only because its GPUs were withdrawn.
    pub(super) fn is_stranded(&self, pool: PoolId) -> bool {
        let Pool { need, .. } = &self.pools[pool];
        self.stop.is_none() && self.has_work(pool) && self.cards.cost(*need).is_none()
    }

    /// Notes that a test is left with no usable GPU, and returns its result.
    pub(super) fn strand(&mut self) -> Attempt {
        self.out_of_gpus = true;
        let mut attempt = Attempt::new(Outcome::Unfinished);
        (attempt.cause, attempt.message) = (Some(Cause::Device), Some(self.shortage()));
        attempt
    }

    pub(super) fn shortage(&self) -> String {
        let sick = self.withdrawn();
        let verb = if sick.len() == 1 { "GPU {} is" } else { "GPUs {} are" };
        format!("too few usable GPUs are left: {} sick", verb.replace("{}", &sick.join(", ")))
    }

    pub(super) fn withdrawn(&self) -> Vec<String> {
        let cards = self.options.gpus.ids.iter().enumerate();
        cards.filter(|&(card, _)| self.cards.is_withdrawn(card)).map(|(_, id)| id.clone()).collect()
    }

    fn can_check(&self, worker: &Worker) -> bool {
        self.options.gpus.monitor.is_some() && !worker.lease.cards.is_empty()
    }
}
