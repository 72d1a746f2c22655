//! Which of the things that workers find are this shard's.
//!
//! With no isolation, the first collection is divided. With it, the listed files are, along with
//! the tests that they had on record. Until then, what could not be collected is held back, since
//! every shard finds it and one reports it.

use std::collections::{BTreeSet, HashMap, HashSet};

use gpu_test_report::{Attempt, Outcome, Split};

use super::state::{PoolId, Scope};
use super::{Command, Schedule};
use crate::lengths::{self, file_of};
use crate::protocol::progress::Location;
use crate::protocol::worker::CollectedTest;
use crate::shard::Item;
use crate::{Event, Isolation, Shard};

#[derive(Default)]
pub(super) struct Sharing {
    held: Vec<(String, Attempt, Option<Location>)>,
    listed: Vec<Location>,
    /// The shard of each id that was divided.
    owners: Option<HashMap<String, usize>>,
    /// The listed files that this shard has a part of, and the others.
    own_files: HashSet<String>,
    other_files: Vec<Location>,
    /// Those of its own of which another shard has a part too.
    cut_files: BTreeSet<String>,
    /// Whether any shard is known to have a test.
    pub(super) has_seen_a_test: bool,
}

impl Schedule {
    /// Records a file or class that gave no tests, unless another shard does.
    pub(super) fn uncollected(
        &mut self,
        mut id: String,
        attempt: Attempt,
        place: Option<Location>,
    ) {
        let Sharing { held, owners, own_files, .. } = &mut self.sharing;
        if let Some(shard) = &self.options.shard {
            let Some(owners) = owners else {
                if held.iter().all(|(other, ..)| *other != id) {
                    held.push((id, attempt, place));
                }
                return;
            };
            let is_by_file = self.options.isolation != Isolation::None;
            let owner = owners.get(&id).or(owners.get(file_of(&id)).filter(|_| is_by_file));
            if owner.is_some_and(|&owner| owner != shard.number()) {
                if attempt.outcome == Outcome::Skipped || !own_files.contains(file_of(&id)) {
                    return;
                }
                // The file was cut, and its owner may not have the fault that costs us our part.
                id = format!("{id} (shard {shard})");
            }
        }
        self.commands.extend(self.ledger.uncollected(id, attempt, place));
    }

    /// Those of a pool's tests that are this shard's.
    pub(super) fn own_tests(
        &mut self,
        pool: PoolId,
        mut tests: Vec<CollectedTest>,
    ) -> Vec<CollectedTest> {
        self.sharing.has_seen_a_test |= !tests.is_empty();
        let Some(shard) = self.options.shard.clone() else { return tests };
        if self.pools[pool].scope == Scope::All {
            self.divide_tests(&shard, &tests);
        }
        let Some(owners) = &self.sharing.owners else { return tests };
        let newcomers = match &self.pools[pool].scope {
            Scope::File(place) => {
                if self.sharing.cut_files.contains(&place.id) {
                    self.commands.push(cut_file(&place.id, &tests, owners));
                }
                owners.get(&place.id)
            }
            _ => None,
        };
        // A group goes with its least id, since a listing shows no groups.
        let mut leaders = HashMap::new();
        for CollectedTest { id, group, .. } in &tests {
            if let Some(group) = group {
                let leader = leaders.entry(group.clone()).or_insert_with(|| id.clone());
                if id < leader {
                    leader.clone_from(id);
                }
            }
        }
        let is_ours = |id: &String| owners.get(id).or(newcomers) == Some(&shard.number());
        let is_cut_in = |place: &Location| self.sharing.own_files.contains(&place.id);
        let has_a_part = !matches!(&self.pools[pool].scope, Scope::File(it) if !is_cut_in(it));
        tests.retain(|CollectedTest { id, group, .. }| {
            has_a_part && is_ours(group.as_ref().map_or(id, |group| &leaders[group]))
        });
        tests
    }

    fn divide_tests(&mut self, shard: &Shard, tests: &[CollectedTest]) {
        let ids: Vec<_> = tests.iter().map(|test| test.id.as_str()).collect();
        let durations = &self.options.durations;
        let weighed = tests.iter().zip(lengths::of_tests(&ids, durations));
        let mut items: Vec<_> = weighed
            .map(|(CollectedTest { id, group, .. }, weight)| Item {
                group: group.as_deref(),
                ..item(id, file_of(id), weight, durations.contains_key(id))
            })
            .collect();
        // What another worker did collect is this machine's own fault.
        let gave_tests = |held: &str| {
            ids.iter().any(|id| id.strip_prefix(held).is_some_and(|it| it.starts_with([':', '/'])))
        };
        let held = self.sharing.held.iter().map(|(id, ..)| id).filter(|id| !gave_tests(id));
        items.extend(held.map(|id| item(id, file_of(id), 0, false)));

        let owners = owners(shard, &items);
        let taken = owners.values().filter(|&&owner| owner == shard.number()).count();
        let share = format!("shard {shard} has {taken} of {} tests", owners.len());
        let split = Split::of(owners.iter().map(|(id, &owner)| (id.as_str(), owner)));
        self.publish(shard, owners, split, share);
    }

    /// Opens the files that were listed. A shard's have to wait for the last listing.
    pub(super) fn take_files(&mut self, files: Vec<Location>) {
        if self.options.shard.is_some() {
            self.sharing.listed.extend(files);
        } else {
            self.open_files(files);
        }
    }

    pub(super) fn divide_files_once_listed(&mut self) {
        let is_due = self.options.isolation != Isolation::None
            && self.sharing.owners.is_none()
            && self.pools[0].known
            && self.options.shard.is_some()
            && self.open.iter().all(|&pool| !self.has_work(pool));
        let Some(shard) = is_due.then(|| self.options.shard.clone()).flatten() else { return };
        let (mut files, mut seen) = (std::mem::take(&mut self.sharing.listed), HashSet::new());
        files.retain(|file| seen.insert(file.path.clone()));
        let ids: Vec<_> = files.iter().map(|file| file.id.as_str()).collect();
        let durations = &self.options.durations;

        // A file's own id stands for the tests that are not on record.
        let mut items = Vec::new();
        for (&file, length) in ids.iter().zip(lengths::of_files(&ids, durations)) {
            let tests: Vec<_> = lengths::recorded_in(file, durations).collect();
            items.push(item(file, file, if tests.is_empty() { length } else { 0 }, false));
            items.extend(tests.into_iter().map(|(id, weight)| item(id, file, weight, true)));
        }
        let held = self.sharing.held.iter().map(|(id, ..)| id.as_str());
        let held: Vec<_> = held.filter(|id| !ids.contains(id)).collect();
        items.extend(held.iter().map(|id| item(id, id, 0, false)));

        let owners = owners(&shard, &items);
        let own = items.iter().filter(|item| owners[item.id] == shard.number());
        let own_files: HashSet<_> = own.map(|item| item.file.to_owned()).collect();
        let foreign = items.iter().filter(|item| owners[item.id] != shard.number());
        let cut_files: BTreeSet<_> =
            foreign.filter_map(|it| own_files.get(it.file)).cloned().collect();
        let mut split = Split::of(ids.iter().chain(&held).map(|&id| (id, owners[id])));
        split.coarse = true;
        split.assignment =
            Split::of(items.iter().map(|item| (item.id, owners[item.id]))).assignment;
        let share = format!("shard {shard} has {} of {} files", own_files.len(), split.total);

        let (own, others) = files.into_iter().partition(|file| own_files.contains(&file.id));
        (self.sharing.own_files, self.sharing.other_files) = (own_files, others);
        // A file that is skipped as a whole never gives its tests.
        let as_yet_empty: Vec<_> = cut_files.iter().map(|it| cut_file(it, &[], &owners)).collect();
        self.sharing.cut_files = cut_files;
        self.publish(&shard, owners, split, share);
        self.commands.extend(as_yet_empty);
        self.open_files(own);
    }

    fn publish(
        &mut self,
        shard: &Shard,
        owners: HashMap<String, usize>,
        split: Split,
        share: String,
    ) {
        self.commands.push(Command::Tell(Event::Divided { split, share }));
        let held = std::mem::take(&mut self.sharing.held);
        for (id, ..) in held.iter().filter(|(_, attempt, _)| attempt.outcome.is_failure()) {
            if let Some(owner) = owners.get(id).filter(|&&owner| owner != shard.number()) {
                let text =
                    format!("{id} cannot be collected, which is for shard {owner} to report");
                self.commands.push(Command::Tell(Event::Warning(text)));
            }
        }
        self.sharing.owners = Some(owners);
        for (id, attempt, place) in held {
            self.uncollected(id, attempt, place);
        }
    }

    /// An empty shard passes and an empty selection fails, so a shard whose files gave no test
    /// looks into the others' until it has seen one.
    pub(super) fn look_for_any_test(&mut self) {
        let is_in_doubt =
            !self.sharing.has_seen_a_test && self.stop.is_none() && self.ledger.is_green();
        if is_in_doubt
            && self.workers.is_empty()
            && let Some(file) = self.sharing.other_files.pop()
        {
            self.open_pools([Scope::File(file)]);
            self.fill_seats();
        }
    }

    /// If it never came to a division, all that was found is this shard's to report.
    pub(super) fn release_held(&mut self) {
        self.sharing.owners.get_or_insert_default();
        for (id, attempt, place) in std::mem::take(&mut self.sharing.held) {
            self.uncollected(id, attempt, place);
        }
    }
}

/// A test that only some shards of a file find may be left to one that does not. New tests all go to
/// one shard, so only their number counts, and their ids may differ from process to process.
fn cut_file(file: &str, tests: &[CollectedTest], owners: &HashMap<String, usize>) -> Command {
    let ids = tests
        .iter()
        .map(|CollectedTest { id, .. }| if owners.contains_key(id) { id.as_str() } else { "" });
    let digest = Split::of(ids.map(|id| (id, 0))).collection;
    Command::Tell(Event::CutFile { file: file.into(), digest })
}

fn item<'a>(id: &'a str, file: &'a str, weight: u64, is_measured: bool) -> Item<'a> {
    Item { id, file, group: None, weight, is_measured }
}

fn owners(shard: &Shard, items: &[Item<'_>]) -> HashMap<String, usize> {
    items.iter().map(|item| item.id.to_owned()).zip(shard.assign(items)).collect()
}
