//! Who holds which GPU.

use crate::protocol::worker::Resources;
use crate::{Gpus, Share};

/// The GPUs that one worker sees, by index.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lease {
    pub(crate) cards: Vec<usize>,
    /// How many parts of each it holds. None at all, where GPUs are not shared out.
    parts: usize,
}

pub(crate) struct Cards {
    share: Option<Share>,
    fewest: usize,
    /// For each card, the parts that are leased. A withdrawn card has no entry.
    leased: Vec<Option<usize>>,
}

impl Cards {
    pub(crate) fn new(gpus: &Gpus) -> Self {
        let leased = gpus.ids.iter().map(|id| (!gpus.withdrawn.contains(id)).then_some(0));
        // A machine whose GPUs are all sick does not become a CPU machine.
        let fewest = gpus.fewest.max(1).min(gpus.ids.len());
        Self { share: gpus.seats().and(gpus.per_worker), fewest, leased: leased.collect() }
    }

    pub(super) fn healthy(&self) -> usize {
        self.leased.iter().flatten().count()
    }

    pub(super) fn is_withdrawn(&self, card: usize) -> bool {
        self.leased[card].is_none()
    }

    pub(super) fn spoils(&self, lease: &Lease) -> bool {
        lease.cards.iter().any(|&card| self.is_withdrawn(card))
    }

    /// Tells whether that is news.
    pub(super) fn withdraw(&mut self, card: usize) -> bool {
        self.leased[card].take().is_some()
    }

    /// Whether a test with this mark needs other GPUs than an ordinary worker has.
    pub(super) fn is_unusual(&self, gpus: usize) -> bool {
        let marked = Resources { gpus: Some(gpus), alone: false };
        self.share.is_some() && self.size(marked) != self.size(Resources::default())
    }

    pub(super) fn are_split(&self) -> bool {
        self.parts_per_card() > 1
    }

    /// The parts of all healthy cards.
    pub(super) fn capacity(&self) -> usize {
        self.healthy() * self.parts_per_card()
    }

    /// The parts that a worker with this need holds, unless the healthy cards are too few for it.
    pub(super) fn cost(&self, need: Resources) -> Option<usize> {
        let (cards, parts) = self.size(need);
        (cards <= self.healthy()).then_some(cards * parts)
    }

    /// Takes the least used cards, and of those the first, which are the likeliest to be neighbours.
    pub(crate) fn lease(&mut self, need: Resources) -> Option<Lease> {
        let (count, parts) = self.size(need);
        let used = self.leased.iter().enumerate().filter_map(|(card, used)| Some(((*used)?, card)));
        let mut free: Vec<_> =
            used.filter(|(used, _)| used + parts <= self.parts_per_card()).collect();
        free.sort_unstable();
        let cards: Vec<_> = free.get(..count)?.iter().map(|&(_, card)| card).collect();
        for &card in &cards {
            self.leased[card] = self.leased[card].map(|used| used + parts);
        }
        Some(Lease { cards, parts })
    }

    pub(crate) fn release(&mut self, lease: &Lease) {
        for &card in &lease.cards {
            self.leased[card] = self.leased[card].map(|used| used - lease.parts);
        }
    }

    /// How many cards, and how many parts of each.
    fn size(&self, need: Resources) -> (usize, usize) {
        match (self.share, need.gpus) {
            (None, _) => (self.healthy().max(self.fewest), 0),
            (Some(share), None) => (share.cards(), 1),
            (Some(_), Some(cards)) => (cards, self.parts_per_card()),
        }
    }

    fn parts_per_card(&self) -> usize {
        self.share.map_or(1, Share::workers_per_card)
    }
}
