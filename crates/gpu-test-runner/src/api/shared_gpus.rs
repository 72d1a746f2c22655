//! The GPUs of a whole run, for suites that run side by side.

use std::sync::Arc;

use tokio::sync::watch;

use crate::ledger::{Entry, Ledger};

/// Hands cards to suites, and remembers the sick ones. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct SharedGpus(watch::Sender<Ledger>);

impl SharedGpus {
    /// Asks for `wanted` cards. Suites with a lower `number` come first. `gpus` are those that the suite
    /// could use, the preferred ones first: each with its entry of [`Gpus::ids`](crate::Gpus::ids), and
    /// the name that all suites know it by.
    pub fn reserve(
        &self,
        number: usize,
        gpus: Vec<(String, String)>,
        wanted: usize,
    ) -> Reservation {
        let cards = gpus.iter().map(|(_, card)| card.clone()).collect();
        let entry = Entry { cards, wanted, ..Entry::default() };
        self.0.send_modify(|ledger| drop(ledger.entries.insert(number, entry)));
        Reservation(Arc::new(Place { ledger: self.0.clone(), number, gpus }))
    }

    /// Keeps a sick card from all suites.
    pub fn withdraw(&self, card: &str) {
        self.0.send_if_modified(|ledger| ledger.withdrawn.insert(card.into()));
    }

    /// The cards that have been found sick.
    pub fn withdrawn(&self) -> Vec<String> {
        self.0.borrow().withdrawn.iter().cloned().collect()
    }
}

/// One suite's place among those that share GPUs. Dropping the last clone frees its cards.
#[derive(Clone, Debug)]
pub struct Reservation(Arc<Place>);

#[derive(Debug)]
struct Place {
    ledger: watch::Sender<Ledger>,
    number: usize,
    gpus: Vec<(String, String)>,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.ledger.send_modify(|ledger| drop(ledger.entries.remove(&self.number)));
    }
}

impl Reservation {
    /// Waits until the suite could take `count` cards, or all of its healthy ones if those are fewer.
    pub async fn wait_for(&self, count: usize) {
        let number = self.0.number;
        let has_enough =
            |ledger: &Ledger| ledger.available(number).len() >= count.min(ledger.healthy(number));
        let _ = self.changes().wait_for(has_enough).await;
    }

    /// The ids of the GPUs that the suite is using or may take now, the preferred ones first.
    pub fn available(&self) -> Vec<String> {
        let cards = self.0.ledger.borrow().available(self.0.number);
        self.ids_of(|card| cards.contains(card))
    }

    /// Says which GPUs the suite is using, by their ids.
    pub fn set_in_use(&self, ids: &[String]) {
        let gpus = self.0.gpus.iter().filter(|(id, _)| ids.contains(id));
        let cards = gpus.map(|(_, card)| card.clone()).collect();
        self.update(|entry| entry.in_use = cards);
    }

    pub(crate) fn set_wanted(&self, wanted: usize, goes_last: bool) {
        self.update(|entry| {
            entry.wanted = wanted;
            entry.goes_last = goes_last;
        });
    }

    pub(crate) fn withdraw(&self, id: &str) {
        for (_, card) in self.0.gpus.iter().filter(|(own, _)| own == id) {
            self.0.ledger.send_if_modified(|ledger| ledger.withdrawn.insert(card.clone()));
        }
    }

    /// The ids of the GPUs that any suite has found sick.
    pub(crate) fn withdrawn(&self) -> Vec<String> {
        let ledger = self.0.ledger.borrow();
        self.ids_of(|card| ledger.withdrawn.contains(card))
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Ledger> {
        self.0.ledger.subscribe()
    }

    fn ids_of(&self, is_wanted: impl Fn(&String) -> bool) -> Vec<String> {
        self.0.gpus.iter().filter(|(_, card)| is_wanted(card)).map(|(id, _)| id.clone()).collect()
    }

    /// Wakes the other suites only if something has changed.
    fn update(&self, change: impl FnOnce(&mut Entry)) {
        self.0.ledger.send_if_modified(|ledger| {
            let entry = ledger.entries.entry(self.0.number).or_default();
            let before = entry.clone();
            change(entry);
            *entry != before
        });
    }
}
