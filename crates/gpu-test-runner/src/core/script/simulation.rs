//! Drives the script core with seeded jobs whose ranks fail, crash and hang in any order.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::num::NonZeroUsize;
use std::time::Duration;

use fastrand::Rng;
use gpu_test_process::Exit;
use gpu_test_report::{Attempt, Outcome, Status, Test};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::ScriptCore;
use crate::core::Core;
use crate::protocol::{
    Command, Ending, ExitReport, Input, Job, JobCommand, JobRequest, JobUpdate, Progress, Role,
    SessionId, SessionUpdate, WorkerId,
};
use crate::{Event, Options, Share, Work};

/// One thing that a session does.
#[allow(clippy::large_enum_variant, reason = "most steps are of the large variant")]
enum Step {
    Send(SessionUpdate),
    /// Sends a message that never arrives.
    Lose(SessionUpdate),
    Crash,
    Hang,
    Exit,
}

fn progress(message: Progress) -> Step {
    Step::Send(SessionUpdate::Progress(message))
}

fn input(worker: WorkerId, session: SessionId, update: SessionUpdate) -> Input<JobUpdate> {
    Input::Update { worker, update: JobUpdate::Watched { session, update } }
}

fn exited(ending: Ending) -> SessionUpdate {
    SessionUpdate::Exited { report: ExitReport::new(ending) }
}

/// A job's processes.
struct Tree {
    job: usize,
    gpus: Vec<usize>,
    sessions: BTreeMap<SessionId, VecDeque<Step>>,
    ending: Option<Ending>,
}

#[derive(Default)]
struct World {
    rng: Rng,
    /// One step in this many goes wrong.
    rarity: u32,
    trees: BTreeMap<WorkerId, Tree>,
    inbox: VecDeque<Input<JobUpdate>>,
    /// For each job, whether anything went wrong in its latest run.
    went_wrong: BTreeMap<usize, bool>,
    /// Whether a message was lost or repeated, which may fail a suite that would have passed.
    is_tampered: bool,
    announced: Vec<String>,
    results: Vec<Test>,
}

impl World {
    fn is_unlucky(&mut self) -> bool {
        self.rng.u32(..self.rarity) == 0
    }

    /// The steps of a session that announces `ids`, and runs every `stride`th from `first` on.
    fn session(
        &mut self,
        role: Option<Role>,
        ids: &[String],
        first: usize,
        stride: usize,
    ) -> VecDeque<Step> {
        // The session may fail with no test to show for it. xdist ignores that in a worker.
        let is_xdist = matches!(role, Some(Role::XdistWorker { .. }));
        let mut exit_code = i32::from(!is_xdist && self.is_unlucky());
        let mut steps = vec![
            Step::Send(SessionUpdate::Joined { role, can_resume: false }),
            Step::Send(SessionUpdate::Announced { ids: ids.into() }),
        ];
        for id in ids.iter().skip(first).step_by(stride) {
            let outcome = if self.is_unlucky() { Outcome::Failed } else { Outcome::Passed };
            exit_code |= i32::from(outcome.is_failure());
            let last = Attempt::new(outcome);
            steps.push(progress(Progress::Started { id: id.clone(), line: None, timeout: None }));
            steps.push(progress(Progress::Finished {
                last,
                earlier: Vec::new(),
                lack: None,
                unmet: Vec::new(),
            }));
        }
        steps.push(progress(Progress::Done { exit_code, will_exit: self.rng.bool() }));
        let chosen = self.rng.usize(1..steps.len());
        if let Step::Send(update) = &steps[chosen]
            && self.is_unlucky()
        {
            self.is_tampered = true;
            if self.rng.bool() {
                steps[chosen] = Step::Lose(update.clone());
            } else {
                steps.insert(chosen, Step::Send(update.clone()));
            }
        }
        // Any message after the announcement may be garbled.
        if self.is_unlucky() {
            let garbled = self.rng.usize(2..steps.len());
            steps[garbled] = Step::Send(SessionUpdate::Unreadable { error: String::new() });
        }
        if self.is_unlucky() {
            steps.truncate(self.rng.usize(1..steps.len()));
            steps.push(if self.rng.bool() { Step::Crash } else { Step::Hang });
        } else {
            steps.push(Step::Exit);
        }
        steps.into()
    }

    fn start(&mut self, id: WorkerId, job: usize, gpus: Vec<usize>) {
        let is_free = |gpu| self.trees.values().all(|tree| !tree.gpus.contains(gpu));
        assert!(gpus.iter().all(|gpu| *gpu != 0 && is_free(gpu)), "GPU 0 is withdrawn");
        let mut sessions = BTreeMap::new();
        // Each try runs the same calls, though they go differently.
        let mut shape = Rng::with_seed(u64::from(self.rarity) * 8 + job as u64);
        for call in 0..shape.usize(..3) {
            let ids: Vec<_> = (0..shape.usize(1..4)).map(|n| format!("{job}::{n}")).collect();
            let size = shape.usize(1..4);
            let is_xdist = shape.bool();
            for index in 0..size {
                let launch = call.to_string();
                let steps = if is_xdist {
                    self.session(Some(Role::XdistWorker { run: launch }), &ids, index, size)
                } else if size > 1 {
                    let rank = u32::try_from(index).unwrap();
                    self.session(Some(Role::Rank { launch, rank, size }), &ids, 0, 1)
                } else {
                    self.session(None, &ids, 0, 1)
                };
                sessions.insert(sessions.len(), steps);
            }
        }
        for (&session, steps) in &mut sessions {
            if let Some(Step::Send(joined)) = steps.pop_front() {
                self.inbox.push_back(input(id, session, joined));
            }
        }
        self.went_wrong.insert(job, false);
        self.trees.insert(id, Tree { job, gpus, sessions, ending: None });
    }

    fn kill(&mut self, id: WorkerId, sessions: &[SessionId], ending: &Ending) {
        let Some(tree) = self.trees.get_mut(&id) else { return };
        for &session in sessions {
            if tree.sessions.remove(&session).is_some() {
                self.inbox.push_back(input(id, session, exited(ending.clone())));
            }
        }
    }

    fn execute(&mut self, command: JobCommand) {
        match command {
            Command::Start { worker, gpus, spec, .. } => {
                self.start(worker, spec.job.id.parse().unwrap(), gpus);
            }
            Command::Send { worker, request: JobRequest::Kill { sessions, after } } => {
                self.kill(worker, &sessions, &Ending::TimedOut { after });
            }
            Command::End { worker, ending } => {
                let Some(tree) = self.trees.get_mut(&worker) else { return };
                let sessions: Vec<_> = tree.sessions.keys().copied().collect();
                tree.ending = Some(ending.clone());
                self.kill(worker, &sessions, &ending);
            }
            Command::CheckGpus { .. } => panic!("the script core checks no GPU"),
            Command::Report { test, .. } => self.results.push(*test),
            Command::Emit(Event::Collected(ids)) => self.announced.extend(ids),
            Command::Emit(_)
            | Command::AnnounceSlow { .. }
            | Command::Send { request: JobRequest::Resume { .. }, .. } => {}
        }
    }

    /// What happens next, unless everything hangs.
    fn next(&mut self) -> Option<Input<JobUpdate>> {
        if let Some(input) = self.inbox.pop_front() {
            return Some(input);
        }
        let mut movers = Vec::new();
        for (&id, tree) in &self.trees {
            if tree.sessions.is_empty() {
                movers.push((id, None));
            }
            let awake = tree.sessions.iter().filter(|(_, steps)| !matches!(steps[0], Step::Hang));
            movers.extend(awake.map(|(&session, _)| (id, Some(session))));
        }
        let (id, session) = self.rng.choice(movers)?;
        let code = i32::from(self.is_unlucky());
        let tree = self.trees.get_mut(&id)?;
        let went_wrong = self.went_wrong.get_mut(&tree.job)?;
        let Some(session) = session else {
            *went_wrong |= code != 0;
            let ending = self.trees.remove(&id)?.ending.unwrap_or(Ending::Exited(Exit::Code(code)));
            return Some(Input::Exited { worker: id, report: ExitReport::new(ending) });
        };
        let steps = tree.sessions.get_mut(&session)?;
        let step = steps.pop_front()?;
        *went_wrong |= matches!(steps.front(), Some(Step::Hang));
        *went_wrong |= match &step {
            Step::Send(SessionUpdate::Progress(Progress::Finished { last, .. })) => {
                last.outcome.is_failure()
            }
            Step::Send(SessionUpdate::Progress(Progress::Done { exit_code, .. })) => {
                *exit_code != 0
            }
            Step::Lose(SessionUpdate::Progress(
                Progress::Finished { .. } | Progress::Done { .. },
            ))
            | Step::Send(SessionUpdate::Unreadable { .. })
            | Step::Crash => true,
            Step::Send(_) | Step::Lose(_) | Step::Hang | Step::Exit => false,
        };
        match step {
            Step::Send(update) => return Some(input(id, session, update)),
            Step::Lose(_) => return Some(Input::Tick),
            _ => {}
        }
        tree.sessions.remove(&session);
        let names_signal = matches!(step, Step::Crash) && self.rng.bool();
        let signal = if names_signal { Some("SIGSEGV") } else { None };
        Some(input(id, session, exited(Ending::Vanished { signal })))
    }
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut options = Options::new("python", "/project");
    options.work = if rng.bool() { Work::Shell(String::new()) } else { Work::Scripts(Vec::new()) };
    options.retries = rng.u32(..3);
    options.fail_fast = rng.u8(..4) == 0;
    options.timeout = Some(Duration::from_secs(5));
    if rng.u8(..8) == 0 {
        options.deadline = Some(Duration::from_secs(rng.u64(..12)));
    }
    options.workers = NonZeroUsize::new(rng.usize(..4));
    options.gpus.ids = ["0", "1", "2"].map(String::from).into();
    options.gpus.withdrawn = vec!["0".into()];
    options.gpus.per_worker = Some(Share::Whole(NonZeroUsize::MIN));
    let ids = (0..rng.usize(1..4)).map(|job| job.to_string());
    let jobs = ids.map(|id| Job { id, ..Job::default() });
    let mut core = ScriptCore::new(&options, jobs.collect());
    let cancel_at = if rng.u8(..8) == 0 { Some(rng.usize(..40)) } else { None };
    let mut world = World { rarity: rng.u32(3..200), rng, ..World::default() };

    let mut now = Duration::ZERO;
    let mut input = Input::Tick;
    let summary = (0..10_000).find_map(|step| {
        for command in core.advance(now, std::mem::replace(&mut input, Input::Tick)) {
            world.execute(command);
        }
        if let Some(summary) = core.summary() {
            return Some(summary);
        }
        if cancel_at == Some(step) {
            input = Input::Cancel { reason: "cancelled".into() };
        } else if let Some(next) = world.next() {
            input = next;
        } else {
            now = core.next_wake().expect("a hang has a clock");
        }
        None
    });

    let is_green = summary.expect("the suite ends").status == Status::Passed;
    let went_wrong = world.went_wrong.values().any(|&went_wrong| went_wrong);
    assert!(!is_green || !went_wrong, "a false green");
    assert!(!is_green || world.results.iter().all(|test| test.outcome == Outcome::Passed));
    if world.is_tampered {
        return;
    }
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

#[test]
fn a_session_whose_request_to_join_is_unreadable_fails_the_suite_and_keeps_its_results() {
    let job = Job { id: "job".into(), ..Job::default() };
    let mut core = ScriptCore::new(&Options::new("python", "/project"), vec![job]);
    let mut world = World { rarity: u32::MAX, rng: Rng::with_seed(1), ..World::default() };
    let mut steps = world.session(None, &["test".into()], 0, 1);
    steps[0] = Step::Send(SessionUpdate::Unreadable { error: String::new() });
    let tree = Tree { job: 0, gpus: Vec::new(), sessions: [(0, steps)].into(), ending: None };
    world.trees.insert(0, tree);
    world.went_wrong.insert(0, false);

    core.advance(Duration::ZERO, Input::Tick);
    while let Some(input) = world.next() {
        for command in core.advance(Duration::ZERO, input) {
            world.execute(command);
        }
    }

    let results: Vec<_> = world.results.iter().map(|test| (&*test.id, test.outcome)).collect();
    assert_eq!(results, [("(session)", Outcome::Error), ("test", Outcome::Passed)]);
    assert_eq!(core.summary().unwrap().status, Status::Failed);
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
