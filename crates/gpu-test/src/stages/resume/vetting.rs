//! Decides which passes of a run prove anything by themselves.

use std::collections::HashSet;

use gpu_test_report::{Gpu, Outcome, Results, Reused, Status, Suite, Test, selector};

use crate::base::paths::file_of;

/// The tests whose passes must not be reused.
#[derive(Default)]
struct Doubts {
    is_about_all: bool,
    workers: HashSet<usize>,
    files: HashSet<String>,
    ids: HashSet<String>,
}

/// Returns the suites of `run` that a later run may draw on, with each pass that it may reuse marked.
/// They keep their failures and skips too. `before` is what `run` had to draw on itself.
pub(super) fn vet(mut run: Results, mut before: Vec<Suite>) -> Vec<Suite> {
    let mut reused = Reused::default();
    reused.attempt = run.attempt;
    reused.started = run.started;
    let gpus = run.suites.iter().flat_map(|suite| &suite.gpus);
    let sick: HashSet<_> = gpus.filter(|gpu| gpu.fault.is_some()).filter_map(name_of).collect();

    let mut suites = Vec::new();
    for mut suite in std::mem::take(&mut run.suites) {
        let is_same =
            |other: &mut Suite| other.name == suite.name && other.variant == suite.variant;
        let older = before.extract_if(.., is_same).next();
        if suite.identity.is_none() || suite.tests.is_empty() {
            suites.extend(
                older.filter(|it| suite.identity.is_none() || it.identity == suite.identity),
            );
            continue;
        }
        let doubts = Doubts::of(&suite, &sick);
        suite.tests.retain(|test| test.outcome != Outcome::Unfinished);
        if let Some(older) =
            older.filter(|it| it.identity == suite.identity && it.packages == suite.packages)
        {
            suite.outside_files.extend(older.outside_files);
            let known: HashSet<_> = suite.tests.iter().map(|it| (it.call, it.id.clone())).collect();
            let is_new = |test: &Test| !known.contains(&(test.call, test.id.clone()));
            suite.tests.extend(
                older.tests.into_iter().filter(|it| suite.status != Status::Passed && is_new(it)),
            );
        }
        for test in &mut suite.tests {
            let is_pass = matches!(test.outcome, Outcome::Passed | Outcome::Xpassed);
            let is_proof =
                is_pass && !test.has_skipped_subtest() && !test.unsaved && !doubts.holds(test);
            test.reused = test.reused.or(Some(reused)).filter(|_| is_proof);
            for attempt in test.attempts_mut() {
                attempt.worker = None;
                attempt.start = None;
            }
        }
        suites.push(suite);
    }
    suites.extend(before);
    suites
}

fn name_of(gpu: &Gpu) -> Option<String> {
    gpu.uuid.clone().or(gpu.visible_as.clone())
}

impl Doubts {
    /// `sick` names the GPUs that failed a check at any time in the run.
    fn of(suite: &Suite, sick: &HashSet<String>) -> Self {
        let mut doubts = Self { is_about_all: suite.has_failed_session, ..Self::default() };
        let red: Vec<_> = suite.tests.iter().filter(|it| it.outcome.is_failure()).collect();
        for test in &red {
            // Any test of a session may be behind its failure, and running none would hide that.
            match selector(test, false) {
                None => doubts.is_about_all = true,
                Some(file) if test.id.ends_with(')') && !file.contains("::") => {
                    doubts.files.insert(file.into());
                }
                Some(_) if test.shared_cause.is_some() => doubts.workers.extend(test.worker),
                Some(_) => {}
            }
        }

        // Without them, a test that they have polluted would pass.
        doubts.ids.extend(red.iter().filter(|it| it.fails()).flat_map(|it| it.suspects.clone()));
        // Isolated files outside pytest's root may have tests with one id, which cannot be told apart.
        let mut seen = HashSet::new();
        let repeats = suite.tests.iter().filter(|it| !seen.insert((it.call, &it.id)));
        doubts.ids.extend(repeats.map(|it| it.id.clone()));

        let unfinished = || suite.tests.iter().filter(|it| it.outcome == Outcome::Unfinished);
        if suite.status == Status::Cancelled && unfinished().next().is_none() {
            // It was stopped as its sessions were ending, which they may never have done.
            let mut workers = suite.tests.iter().filter_map(|test| test.worker);
            let ended: HashSet<_> = suite.workers.iter().map(|worker| worker.number).collect();
            doubts.workers.extend(workers.clone().filter(|it| !ended.contains(it)));
            doubts.workers.extend(workers.next_back());
        } else if matches!(suite.status, Status::Failed | Status::Error) {
            let is_explained =
                red.iter().any(|it| it.fails()) || unfinished().any(|it| it.cause.is_some());
            doubts.is_about_all |= !is_explained;
        }
        doubts.add_workers_on(sick, suite);
        doubts
    }

    fn add_workers_on(&mut self, sick: &HashSet<String>, suite: &Suite) {
        let is_sick = |gpu: &&Gpu| name_of(gpu).is_some_and(|name| sick.contains(&name));
        let ids: Vec<_> =
            suite.gpus.iter().filter(is_sick).filter_map(|it| it.visible_as.as_ref()).collect();
        if ids.is_empty() {
            return;
        }
        // A killed run does not say which GPUs its last workers had.
        let healthy = suite.workers.iter().filter(|it| !it.gpus.iter().any(|id| ids.contains(&id)));
        let healthy: HashSet<_> = healthy.map(|worker| worker.number).collect();
        let workers = suite.tests.iter().filter_map(|test| test.worker);
        self.workers.extend(workers.filter(|worker| !healthy.contains(worker)));
    }

    fn holds(&self, test: &Test) -> bool {
        let file = file_of(&test.id);
        self.is_about_all
            || self.files.contains(file)
            || self.ids.contains(&test.id)
            || test.worker.is_some_and(|worker| self.workers.contains(&worker))
    }
}
