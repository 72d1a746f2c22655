//! Divides tests among shards. The result depends only on the set of tests, and is computed in
//! integers, so all machines agree.
//!
//! Whole files are assigned longest first, and then moved and swapped. Only if that leaves a shard
//! late are files cut, into runs of neighbouring ids.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

/// The least weight of a test, in microseconds. Even tests that took no measurable time are spread.
const LIGHTEST: u64 = 50;
/// A cut sets a file's fixtures up once more, so it has to save this many microseconds.
const WORTH_A_CUT: u64 = 10_000;
/// How many pairs of pieces may be compared, which bounds the time for a huge suite.
const COMPARISONS: usize = 2_000_000;

pub(crate) struct Item<'a> {
    pub(crate) id: &'a str,
    pub(crate) file: &'a str,
    /// Items of one group stay together.
    pub(crate) group: Option<&'a str>,
    pub(crate) weight: u64,
    /// Whether the weight is more than a guess.
    pub(crate) is_measured: bool,
}

impl<'a> Item<'a> {
    pub(crate) fn new(id: &'a str, file: &'a str, weight: u64, is_measured: bool) -> Self {
        Self { id, file, group: None, weight, is_measured }
    }
}

/// The index of each item's shard. `head_starts` has the other work of each shard.
pub(super) fn assign(items: &[Item<'_>], head_starts: &[u64]) -> Vec<usize> {
    let atoms = Atoms::of(items);
    let level = atoms.level(head_starts);
    let tolerance = WORTH_A_CUT.min(level / 10).max(level / 500);
    let mut files = atoms.files.clone();
    for file in &mut files {
        file.may_be_cut |= atoms.weight(*file) > level;
    }

    let mut best = Packing::new(&atoms, &files, head_starts, level);
    if best.end() > level + tolerance {
        let mut cut = best.clone();
        // A few long tests pack better one by one than at the ends of runs.
        let mut loose =
            Packing::new(&atoms, &atoms.set_apart(&files, level / 20), head_starts, level);
        cut.even_out(Some(tolerance / 100));
        loose.even_out(Some(tolerance / 100));
        for division in [cut, loose] {
            if division.end() + tolerance < best.end() {
                best = division;
            }
        }
    }

    let mut shards = vec![0; atoms.sums.len()];
    for (shard, own) in best.by_shard.iter().enumerate() {
        for piece in own {
            shards[piece.start..piece.end].fill(shard);
        }
    }
    atoms.of_item.iter().map(|&atom| shards[atom]).collect()
}

/// A run of one file's atoms.
#[derive(Clone, Copy)]
struct Piece {
    start: usize,
    end: usize,
    may_be_cut: bool,
}

/// An atom is never divided: it is a test, or a group. Atoms are in the order of files and ids.
struct Atoms {
    /// The atom of each item.
    of_item: Vec<usize>,
    /// The total weight of the atoms before each atom. The last entry is the weight of all.
    sums: Vec<u64>,
    files: Vec<Piece>,
}

impl Atoms {
    fn of(items: &[Item<'_>]) -> Self {
        let mut sorted: Vec<_> = items.iter().enumerate().collect();
        sorted.sort_unstable_by_key(|(_, item)| (item.file, item.id));
        let mut of_item = vec![0; items.len()];
        let mut weights = Vec::new();
        let mut groups = HashMap::new();
        let mut files = Vec::new();
        for file in sorted.chunk_by(|(_, a), (_, b)| a.file == b.file) {
            let start = weights.len();
            for &(index, item) in file {
                let next = weights.len();
                let atom = item.group.map_or(next, |group| *groups.entry(group).or_insert(next));
                weights.resize(next.max(atom + 1), 0);
                weights[atom] += item.weight.max(LIGHTEST);
                of_item[index] = atom;
            }
            let may_be_cut = file.iter().any(|(_, item)| item.is_measured);
            if weights.len() > start {
                files.push(Piece { start, end: weights.len(), may_be_cut });
            }
        }
        let mut sums = vec![0];
        for weight in weights {
            sums.push(sums[sums.len() - 1] + weight);
        }
        Self { of_item, sums, files }
    }

    fn weight(&self, piece: Piece) -> u64 {
        self.sums[piece.end] - self.sums[piece.start]
    }

    /// The *level*: a lower bound on when the last shard ends, in any division.
    fn level(&self, head_starts: &[u64]) -> u64 {
        let mut sorted = head_starts.to_vec();
        sorted.sort_unstable();
        let mut work = self.sums[self.sums.len() - 1];
        let mut level = u64::MAX;
        for (shards, head_start) in (1..).zip(&sorted) {
            work += head_start;
            level = level.min(work.div_ceil(shards));
        }
        let longest = self.sums.windows(2).map(|pair| pair[1] - pair[0]).max();
        level.max(sorted[0] + longest.unwrap_or_default())
    }

    /// Makes each atom that is heavier than `limit` a piece of its own.
    fn set_apart(&self, files: &[Piece], limit: u64) -> Vec<Piece> {
        let is_heavy = |atom: usize| self.sums[atom + 1] - self.sums[atom] > limit;
        let mut pieces = Vec::new();
        for &file in files {
            let mut start = file.start;
            for end in file.start + 1..=file.end {
                if end == file.end || (file.may_be_cut && (is_heavy(end - 1) || is_heavy(end))) {
                    pieces.push(Piece { start, end, ..file });
                    start = end;
                }
            }
        }
        pieces
    }

    /// The ways to take about `amount` off either end of a piece: what goes, and what stays.
    fn cuts(&self, piece: Piece, amount: u64) -> impl Iterator<Item = (Piece, Piece)> {
        let Piece { start, end, may_be_cut } = piece;
        let near = |sum: u64| {
            let place = self.sums.partition_point(|&before| before < sum);
            let places = [place.saturating_sub(1), place].into_iter();
            places
                .filter(move |&at| may_be_cut && start < at && at < end)
                .map(move |at| (Piece { end: at, ..piece }, Piece { start: at, ..piece }))
        };
        let backs = near(self.sums[end].saturating_sub(amount)).map(|(front, back)| (back, front));
        backs.chain(near(self.sums[start] + amount))
    }
}

/// The pieces that each shard has, and its load.
#[derive(Clone)]
struct Packing<'a> {
    atoms: &'a Atoms,
    level: u64,
    by_shard: Vec<Vec<Piece>>,
    loads: Vec<u64>,
    comparisons: usize,
}

impl<'a> Packing<'a> {
    fn new(atoms: &'a Atoms, pieces: &[Piece], head_starts: &[u64], level: u64) -> Self {
        let by_shard = vec![Vec::new(); head_starts.len()];
        let mut division =
            Self { atoms, level, by_shard, loads: head_starts.to_vec(), comparisons: 0 };
        let mut pieces = pieces.to_vec();
        pieces.sort_by_key(|&piece| Reverse(atoms.weight(piece)));
        let mut lightest: BinaryHeap<_> =
            head_starts.iter().copied().zip(0..).map(Reverse).collect();
        for piece in pieces {
            let Some(Reverse((_, shard))) = lightest.pop() else { break };
            division.give(shard, piece);
            lightest.push(Reverse((division.loads[shard], shard)));
        }
        division.even_out(None);
        division
    }

    /// When the last test ends.
    fn end(&self) -> u64 {
        let busy = self.loads.iter().zip(&self.by_shard).filter(|(_, own)| !own.is_empty());
        busy.map(|(&load, _)| load).max().unwrap_or_default()
    }

    /// Relieves the latest shard, again and again. With `least_gain`, pieces may be cut.
    fn even_out(&mut self, least_gain: Option<u64>) {
        let mut is_stuck = vec![false; self.loads.len()];
        for _ in 0..64 + 8 * self.loads.len() {
            let late = (0..self.loads.len()).filter(|&shard| {
                !is_stuck[shard] && self.loads[shard] > self.level + least_gain.unwrap_or_default()
            });
            let Some(latest) = late.max_by_key(|&shard| self.loads[shard]) else { return };
            let was_cut = least_gain.is_some_and(|gain| self.cut(latest, gain));
            is_stuck[latest] = !was_cut && !self.exchange(latest);
        }
    }

    /// Moves or swaps the piece that helps most, if any does.
    fn exchange(&mut self, late: usize) -> bool {
        let mut best = None;
        let mut end = self.loads[late];
        for (other, own) in self.by_shard.iter().enumerate() {
            for (give, &piece) in self.by_shard[late].iter().enumerate() {
                if self.loads[other] >= self.loads[late] || self.comparisons > COMPARISONS {
                    break;
                }
                self.comparisons += own.len() + 1;
                for take in [None].into_iter().chain((0..own.len()).map(Some)) {
                    let back = take.map_or(0, |take| self.atoms.weight(own[take]));
                    let net = self.atoms.weight(piece).saturating_sub(back);
                    let later = (self.loads[late] - net).max(self.loads[other] + net);
                    if later < end {
                        best = Some((other, give, take));
                        end = later;
                    }
                }
            }
        }
        let Some((other, give, take)) = best else { return false };
        let given = self.take(late, give);
        let taken = take.map(|take| self.take(other, take));
        self.give(other, given);
        if let Some(taken) = taken {
            self.give(late, taken);
        }
        true
    }

    /// Gives the earliest shard the end of a piece, so that one of the two comes near the level.
    fn cut(&mut self, late: usize, least_gain: u64) -> bool {
        let atoms = self.atoms;
        let shards = 0..self.loads.len();
        let Some(early) = shards.min_by_key(|&shard| self.loads[shard]) else { return false };
        let gap = self.loads[late] - self.loads[early];
        let amount =
            (self.loads[late] - self.level).min(self.level.saturating_sub(self.loads[early]));
        let pieces = self.by_shard[late].iter().enumerate();
        let best = pieces
            .flat_map(|(index, &piece)| {
                atoms.cuts(piece, amount).map(move |cut| (index, piece, cut))
            })
            .filter(|&(.., (goes, _))| {
                atoms.weight(goes) >= least_gain && atoms.weight(goes) + least_gain < gap
            })
            .min_by_key(|&(_, piece, (goes, _))| {
                (atoms.weight(goes).abs_diff(amount).max(least_gain), Reverse(atoms.weight(piece)))
            });
        let Some((index, _, (goes, stays))) = best else { return false };
        self.take(late, index);
        self.give(late, stays);
        self.give(early, goes);
        true
    }

    fn give(&mut self, shard: usize, piece: Piece) {
        self.loads[shard] += self.atoms.weight(piece);
        self.by_shard[shard].push(piece);
    }

    fn take(&mut self, shard: usize, index: usize) -> Piece {
        let piece = self.by_shard[shard].swap_remove(index);
        self.loads[shard] -= self.atoms.weight(piece);
        piece
    }
}
