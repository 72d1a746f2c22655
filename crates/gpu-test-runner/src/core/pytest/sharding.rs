//! Decides which of the tests and files that workers find belong to this shard.
//!
//! With no isolation, the first collection is divided. With isolation, the listed files are
//! divided, along with their recorded tests. Until the division, files that could not be collected
//! are held back, since every shard finds them and only one reports them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use gpu_test_report::{Outcome, Split, Test};

use crate::estimates::{self, Durations, file_of};
use crate::protocol::{CollectedTest, Location, Scope};
use crate::shard::{Division, Item};
use crate::{Event, Isolation, Options, Shard};

/// The result of a file, folder or class that gave no tests.
pub(super) struct Uncollected {
    pub(super) result: Test,
    pub(super) file: Option<PathBuf>,
}

/// The number of the shard that each divided id belongs to.
type Owners = HashMap<String, usize>;
type Events = Vec<Event>;

#[derive(Default)]
pub(super) struct Sharding {
    /// `None` if the suite is not divided, so that everything is this run's.
    shard: Option<Shard>,
    is_by_file: bool,
    durations: Durations,
    /// `None` until the division.
    owners: Option<Owners>,
    held: Vec<Uncollected>,
    /// The listed files that await the division.
    listed: Vec<Location>,
    /// What selects among the tests of the listed files. Shards have to agree on that too.
    pub(super) filters: Vec<String>,
    /// The listed files that this shard has a part of.
    own_files: HashSet<String>,
    /// The entries of `own_files` that another shard has a part of too.
    cut_files: BTreeSet<String>,
    /// The listed files that this shard has no part of.
    other_files: Vec<Location>,
}

impl Sharding {
    pub(super) fn new(options: &Options) -> Self {
        let is_by_file = options.isolation != Isolation::None;
        let durations = options.durations.clone();
        Self { shard: options.shard.clone(), is_by_file, durations, ..Self::default() }
    }

    /// Has one shard run all of a script's call, since `merge` judges only one total for each suite.
    pub(super) fn keep_call_whole(&mut self) -> Option<Event> {
        let shard = self.shard.as_mut().filter(|shard| shard.division == Division::Call)?;
        shard.division = Division::WholeCall;
        let text = "a pytest of the script runs whole on one shard: it has a threshold for \
                    coverage or warnings";
        Some(Event::Warning(text.into()))
    }

    /// Whether any test is another shard's to run.
    pub(super) fn is_partial(&self) -> bool {
        self.shard.as_ref().is_some_and(|shard| match shard.division {
            Division::Suite | Division::Call => shard.count() > 1,
            Division::WholeCall => {
                self.owners.iter().flatten().any(|(_, &owner)| owner != shard.number())
            }
        })
    }

    /// Returns the entry if this shard should report it now.
    pub(super) fn filter_uncollected(&mut self, mut entry: Uncollected) -> Option<Uncollected> {
        let Some(shard) = &self.shard else { return Some(entry) };
        let id = &entry.result.id;
        let Some(owners) = &self.owners else {
            match self.held.iter_mut().find(|held| held.result.id == *id) {
                Some(held) if held.result.outcome == Outcome::Skipped => *held = entry,
                Some(_) => {}
                None => self.held.push(entry),
            }
            return None;
        };
        // On every shard, a script's pytest then has an exit status that needs explaining.
        if shard.division != Division::Suite && entry.result.outcome.is_failure() {
            return Some(entry);
        }
        let owner = owners.get(id).or(owners.get(file_of(id)).filter(|_| self.is_by_file));
        if owner.is_some_and(|&owner| owner != shard.number()) {
            if entry.result.outcome == Outcome::Skipped || !self.own_files.contains(file_of(id)) {
                return None;
            }
            // Several shards run parts of this file. The file's owner may be able to collect it,
            // so this shard has to report that its own part did not run.
            entry.result.id = format!("{id} (shard {shard})");
        }
        Some(entry)
    }

    /// If the suite ends with no division, every entry is this shard's to report.
    pub(super) fn give_up_division(&mut self) {
        self.owners.get_or_insert_default();
    }

    /// Takes the entries that were held back, to be filtered again.
    pub(super) fn release_held(&mut self) -> Vec<Uncollected> {
        std::mem::take(&mut self.held)
    }

    /// Keeps the tests that belong to this shard, of those that a worker collected for `scope`. A
    /// collection of everything is divided first.
    pub(super) fn retain_own(&mut self, tests: &mut Vec<CollectedTest>, scope: &Scope) -> Events {
        let Some(shard) = self.shard.clone() else { return Vec::new() };
        let mut events = if self.is_by_file { vec![] } else { self.divide_tests(tests, &shard) };
        let Some(owners) = &self.owners else { return events };
        // A test that is not on record goes to the owner of its file.
        let mut file_owner = None;
        if let Scope::File(file) = scope {
            if self.cut_files.contains(&file.id) {
                events.push(cut_file(&file.id, tests, owners));
            } else if !self.own_files.contains(&file.id) {
                tests.clear();
            }
            file_owner = owners.get(&file.id);
        }
        // Listed files are divided with no knowledge of groups, so a whole group goes to the shard
        // that owns the group's first id in sorted order.
        let mut least_ids = HashMap::new();
        for (group, id) in tests.iter().filter_map(|test| Some((test.group.clone()?, &test.id))) {
            let least = least_ids.entry(group).or_insert_with(|| id.clone());
            if id < least {
                least.clone_from(id);
            }
        }
        tests.retain(|test| {
            let id = test.group.as_ref().map_or(&test.id, |group| &least_ids[group]);
            // A plugin may give a test another file's id, whose owner would never collect it.
            let is_recorded = !matches!(scope, Scope::File(file) if file_of(id) != file.id);
            owners.get(id).filter(|_| is_recorded).or(file_owner) == Some(&shard.number())
        });
        events
    }

    fn divide_tests(&mut self, tests: &[CollectedTest], shard: &Shard) -> Events {
        let ids: Vec<_> = tests.iter().map(|test| test.id.as_str()).collect();
        let mut items = Vec::new();
        for (test, weight) in tests.iter().zip(estimates::of_tests(&ids, &self.durations)) {
            let is_measured = self.durations.contains_key(&test.id);
            let item = Item::new(&test.id, file_of(&test.id), weight, is_measured);
            items.push(Item { group: test.group.as_deref(), ..item });
        }
        // If another worker did collect a held file, the fault is this machine's alone.
        let gave_tests = |held: &str| {
            let mut rests = ids.iter().filter_map(|id| id.strip_prefix(held));
            rests.any(|rest| rest.starts_with([':', '/']))
        };
        let held = self.held.iter().map(|entry| &entry.result.id).filter(|id| !gave_tests(id));
        items.extend(held.map(|id| Item::new(id, file_of(id), 0, false)));

        let owners = shard.assign(&items);
        let taken = owners.values().filter(|&&owner| owner == shard.number()).count();
        let share = format!("shard {shard} has {taken} of {} tests", owners.len());
        let split = self.split_of(owners.keys().map(String::as_str), &owners);
        self.publish(Event::Divided { split, share }, shard, owners)
    }

    /// Returns the files if they can be opened at once. In a shard, they wait for the last listing.
    pub(super) fn filter_listed(&mut self, files: Vec<Location>) -> Option<Vec<Location>> {
        if self.shard.is_none() {
            return Some(files);
        }
        self.listed.extend(files);
        None
    }

    /// Divides the listed files, unless that is done or not needed, and returns the ones that this
    /// shard has a part of.
    pub(super) fn divide_files(&mut self) -> Option<(Vec<Location>, Events)> {
        let shard = self.shard.clone().filter(|_| self.is_by_file && self.owners.is_none())?;
        let mut files = std::mem::take(&mut self.listed);
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        let ids: Vec<_> = files.iter().map(|file| file.id.as_str()).collect();

        // A file's own id stands for the tests that are not on record.
        let mut items = Vec::new();
        for (&file, estimate) in ids.iter().zip(estimates::of_files(&ids, &self.durations)) {
            let tests = estimates::recorded_in(file, &self.durations);
            items.push(Item::new(file, file, if tests.is_empty() { estimate } else { 0 }, false));
            items.extend(tests.into_iter().map(|(id, weight)| Item::new(id, file, weight, true)));
        }
        let held = self.held.iter().map(|entry| entry.result.id.as_str());
        let held: Vec<_> = held.filter(|id| !ids.contains(id)).collect();
        items.extend(held.iter().map(|id| Item::new(id, id, 0, false)));

        let owners = shard.assign(&items);
        let is_own = |item: &&Item| owners[item.id] == shard.number();
        self.own_files = items.iter().filter(is_own).map(|item| item.file.to_owned()).collect();
        let foreign = items.iter().filter(|item| !is_own(item)).map(|item| item.file);
        self.cut_files = foreign.filter_map(|file| self.own_files.get(file)).cloned().collect();
        let mut split = self.split_of([ids, held].concat(), &owners);
        split.coarse = true;
        if !self.filters.is_empty() {
            let all = [&split.collection].into_iter().chain(&self.filters);
            split.collection = Split::of(all.map(|text| (text.as_str(), 0))).collection;
        }
        split.assignment = self.split_of(items.iter().map(|item| item.id), &owners).assignment;
        let share = format!("shard {shard} has {} of {} files", self.own_files.len(), split.total);

        // A file that is skipped as a whole never reports its tests, so each starts out as empty.
        let cuts: Vec<_> = self.cut_files.iter().map(|file| cut_file(file, &[], &owners)).collect();
        let events = [self.publish(Event::Divided { split, share }, &shard, owners), cuts].concat();
        let (own, others) = files.into_iter().partition(|file| self.own_files.contains(&file.id));
        self.other_files = others;
        Some((own, events))
    }

    /// Only its owner reports a file that cannot be collected. So the digests have to differ if that
    /// shard's machine merely skips the file.
    fn split_of<'a>(&self, ids: impl IntoIterator<Item = &'a str>, owners: &Owners) -> Split {
        let failed = self.held.iter().filter(|entry| entry.result.outcome.is_failure());
        let failed: HashSet<_> = failed.map(|entry| entry.result.id.as_str()).collect();
        let name = |id: &str| if failed.contains(id) { format!("{id}\0error") } else { id.into() };
        let pairs: Vec<_> = ids.into_iter().map(|id| (name(id), owners[id])).collect();
        Split::of(pairs.iter().map(|(name, owner)| (name.as_str(), *owner)))
    }

    /// Takes one of the listed files that belong wholly to other shards.
    pub(super) fn take_other_file(&mut self) -> Option<Location> {
        self.other_files.pop()
    }

    /// Adopts a division. Returns its event, and a warning for each held failure of another shard.
    fn publish(&mut self, divided: Event, shard: &Shard, owners: Owners) -> Events {
        let mut events = vec![divided];
        let failed = self.held.iter().filter(|entry| entry.result.outcome.is_failure());
        for id in failed.map(|entry| &entry.result.id).filter(|_| shard.division == Division::Suite)
        {
            if let Some(owner) = owners.get(id).filter(|&&owner| owner != shard.number()) {
                let text =
                    format!("{id} cannot be collected, which is for shard {owner} to report");
                events.push(Event::Warning(text));
            }
        }
        self.owners = Some(owners);
        events
    }
}

/// The digest by which the shards of a cut file confirm that they collected the same tests. A test
/// that only some of them find may be left to one that does not. New tests all go to one shard, so
/// only their number counts, and their ids may differ from process to process.
fn cut_file(file: &str, tests: &[CollectedTest], owners: &Owners) -> Event {
    let ids = tests.iter().map(|test| if owners.contains_key(&test.id) { &*test.id } else { "" });
    Event::CutFile { file: file.into(), digest: Split::of(ids.map(|id| (id, 0))).collection }
}
