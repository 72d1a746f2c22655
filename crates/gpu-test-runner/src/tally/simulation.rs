//! Drives the tally with seeded jobs whose ranks fail, crash and hang in any order.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::time::Duration;

use fastrand::Rng;
use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Outcome, Status, Test};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Command, GuestId, Input, Seat, Tally};
use crate::death::{Death, Ending};
use crate::protocol::progress::Progress;
use crate::schedule::WorkerId;
use crate::{Event, Options, Share, Work};

enum Step {
    Join(Option<Seat>),
    Announce(Vec<String>),
    Say(Progress),
    Crash,
    Hang,
    Exit,
}

/// A job's processes.
struct Tree {
    job: usize,
    cards: Vec<usize>,
    guests: BTreeMap<GuestId, VecDeque<Step>>,
    ending: Option<Ending>,
}

#[derive(Default)]
struct World {
    rng: Rng,
    /// One step in this many goes wrong.
    rarity: u32,
    trees: BTreeMap<WorkerId, Tree>,
    inbox: VecDeque<Input>,
    /// For each job, whether anything went wrong in its latest run.
    went_wrong: BTreeMap<usize, bool>,
    announced: Vec<String>,
    results: Vec<Test>,
}

impl World {
    fn is_unlucky(&mut self) -> bool {
        self.rng.u32(..self.rarity) == 0
    }

    fn session(&mut self, seat: Option<Seat>, ids: &[String], share: (usize, usize)) -> Vec<Step> {
        let mut steps = vec![Step::Join(seat), Step::Announce(ids.into())];
        for id in ids.iter().skip(share.0).step_by(share.1) {
            let outcome = if self.is_unlucky() { Outcome::Failed } else { Outcome::Passed };
            steps.push(Step::Say(Progress::Started { id: id.clone(), line: None, timeout: None }));
            steps.push(Step::Say(Progress::Finished {
                last: Attempt::new(outcome),
                earlier: Vec::new(),
            }));
        }
        if self.is_unlucky() {
            steps.truncate(self.rng.usize(1..=steps.len()));
            steps.push(if self.rng.bool() { Step::Crash } else { Step::Hang });
        } else {
            steps.extend([Step::Say(Progress::Done { exit_code: 0 }), Step::Exit]);
        }
        steps
    }

    fn start(&mut self, id: WorkerId, job: usize, cards: Vec<usize>) {
        let is_free = |card| self.trees.values().all(|tree| !tree.cards.contains(card));
        assert!(cards.iter().all(|card| *card != 0 && is_free(card)), "GPU 0 is withdrawn");
        let mut guests = BTreeMap::new();
        // Each try runs the same calls, though they go differently.
        let mut shape = Rng::with_seed(u64::from(self.rarity) * 8 + job as u64);
        for call in 0..shape.usize(..3) {
            let ids: Vec<_> = (0..shape.usize(1..4)).map(|n| format!("{job}::{n}")).collect();
            let (size, is_team) = (shape.usize(1..4), shape.bool());
            for rank in 0..size {
                let (launch, number) = (call.to_string(), u32::try_from(rank).unwrap());
                let steps = if is_team {
                    self.session(Some(Seat::Teammate(launch)), &ids, (rank, size))
                } else {
                    let seat = (size > 1).then_some(Seat::Rank { launch, rank: number, size });
                    self.session(seat, &ids, (0, 1))
                };
                guests.insert(guests.len(), VecDeque::from(steps));
            }
        }
        for (&guest, steps) in &mut guests {
            if let Some(Step::Join(seat)) = steps.pop_front() {
                self.inbox.push_back(Input::Joined(id, guest, seat));
            }
        }
        self.went_wrong.insert(job, false);
        self.trees.insert(id, Tree { job, cards, guests, ending: None });
    }

    fn end(&mut self, id: WorkerId, guests: &[GuestId], why: &Ending) {
        let Some(tree) = self.trees.get_mut(&id) else { return };
        for guest in guests.iter().filter(|guest| tree.guests.remove(guest).is_some()) {
            self.inbox.push_back(Input::Left(id, *guest, Death::silent(why.clone())));
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start { id, job, cards } => self.start(id, job, cards),
            Command::Evict(id, guests, after) => self.end(id, &guests, &Ending::TimedOut { after }),
            Command::End(id, why) => {
                let Some(tree) = self.trees.get_mut(&id) else { return };
                let guests: Vec<_> = tree.guests.keys().copied().collect();
                tree.ending = Some(why.clone());
                self.end(id, &guests, &why);
            }
            Command::Report(_, test) => self.results.push(*test),
            Command::Tell(Event::Collected(ids)) => self.announced.extend(ids),
            _ => {}
        }
    }

    /// What happens next, unless everything hangs.
    fn next(&mut self) -> Option<Input> {
        if let Some(input) = self.inbox.pop_front() {
            return Some(input);
        }
        let mut movers = Vec::new();
        for (&id, tree) in &self.trees {
            movers.extend(tree.guests.is_empty().then_some((id, None)));
            let awake = tree.guests.iter().filter(|(_, steps)| !matches!(steps[0], Step::Hang));
            movers.extend(awake.map(|(&guest, _)| (id, Some(guest))));
        }
        let (id, guest) = self.rng.choice(movers)?;
        let code = i32::from(self.is_unlucky());
        let tree = self.trees.get_mut(&id)?;
        let went_wrong = self.went_wrong.get_mut(&tree.job)?;
        let Some(guest) = guest else {
            *went_wrong |= code != 0;
            let ending = self.trees.remove(&id)?.ending.unwrap_or(Ending::Exited(Exit::Code(code)));
            return Some(Input::Gone(id, Death::silent(ending)));
        };
        let steps = tree.guests.get_mut(&guest)?;
        let step = steps.pop_front()?;
        *went_wrong |= matches!(steps.front(), Some(Step::Hang))
            || matches!(&step, Step::Crash)
            || matches!(&step, Step::Say(Progress::Finished { last: it, .. }) if it.outcome.is_failure());
        if let Step::Say(message) = step {
            return Some(Input::Progress(id, guest, message));
        }
        if let Step::Announce(ids) = step {
            return Some(Input::Announced(id, guest, ids));
        }
        tree.guests.remove(&guest);
        let signal = (matches!(step, Step::Crash) && self.rng.bool()).then_some("SIGSEGV");
        Some(Input::Left(id, guest, Death::silent(Ending::Vanished(signal))))
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut options = Options::new("python", "/project");
    options.work = if rng.bool() { Work::Shell(String::new()) } else { Work::Scripts(Vec::new()) };
    (options.retries, options.fail_fast) = (rng.u32(..3), rng.u8(..4) == 0);
    options.timeout = Some(Duration::from_secs(5));
    options.deadline = (rng.u8(..8) == 0).then(|| Duration::from_secs(rng.u64(..12)));
    options.workers = NonZeroUsize::new(rng.usize(..4));
    options.gpus.ids = ["0", "1", "2"].map(String::from).into();
    options.gpus.withdrawn = vec!["0".into()];
    options.gpus.per_worker = Some(Share::Whole(NonZeroUsize::MIN));
    let jobs = rng.usize(1..4);
    let cancel_at = (rng.u8(..8) == 0).then(|| rng.usize(..40));
    let mut tally = Tally::new(&options, (0..jobs).map(|job| job.to_string()).collect());
    let mut world = World { rarity: rng.u32(3..200), rng, ..World::default() };

    let (mut now, mut input) = (Duration::ZERO, Input::Tick);
    let summary = (0..10_000).find_map(|step| {
        for command in tally.advance(now, std::mem::replace(&mut input, Input::Tick)) {
            world.obey(command);
        }
        if let Some(summary) = tally.summary() {
            return Some(summary);
        }
        if cancel_at == Some(step) {
            input = Input::Cancel("cancelled".into());
        } else if let Some(next) = world.next() {
            input = next;
        } else {
            now = tally.next_wake().expect("a hang has a clock");
        }
        None
    });

    let is_green = summary.expect("the suite ends").status == Status::Passed;
    let went_wrong = world.went_wrong.values().any(|&it| it);
    assert!(!is_green || !went_wrong, "a false green");
    assert!(!is_green || world.results.iter().all(|test| test.outcome == Outcome::Passed));
    if now.is_zero() && cancel_at.is_none() && options.deadline.is_none() {
        assert!(is_green || went_wrong, "a false red");
    }
    let identities: HashSet<_> = world.results.iter().map(|test| (test.call, &test.id)).collect();
    assert_eq!(identities.len(), world.results.len());
    let mut tested: Vec<_> =
        world.results.iter().map(|test| test.id.clone()).filter(|id| id.contains("::")).collect();
    tested.sort();
    world.announced.sort();
    assert_eq!(tested, world.announced);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 3000, failure_persistence: None, max_shrink_iters: 0,
        ..Default::default()
    })]

    #[test]
    fn no_false_green_and_one_result_for_each_announced_test(seed: u64) {
        simulate(seed);
    }
}
