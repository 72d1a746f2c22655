//! How each test ended on recent commits, from which a later run tells what is new.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpu_test_report::{OnBase, Outcome, Results, Status, Suite, Test, one_line};
use serde::{Deserialize, Serialize};

use crate::base::digest;

const MAX_COMMITS: usize = 50;
/// A run with more failures than this is broken as a whole, and the others stay unknown.
const MAX_FAILURES: usize = 500;
const MAX_MESSAGE_CHARS: usize = 200;
const ID_DIGITS: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outcomes {
    /// From the oldest.
    runs: Vec<SuiteRun>,
    /// The sets of passed tests and the lists of packages, by digest. Most runs share theirs.
    lists: BTreeMap<String, String>,
}

/// One suite on one commit.
#[derive(Serialize, Deserialize)]
struct SuiteRun {
    commit: String,
    /// A digest of the suite's name, labels and arguments.
    suite: String,
    /// A digest of the models of its GPUs.
    gpus: String,
    is_green: bool,
    /// The key in `lists` of the digests of the passed tests, and of their files and classes.
    passed: String,
    /// The key in `lists` of the packages, as JSON.
    packages: String,
    /// By the digest of the id.
    failed: BTreeMap<String, Failure>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Failure {
    /// `None` if the test has failed in several ways, or is known only to be flaky.
    signature: Option<String>,
    message: String,
}

/// What is on record of a suite on one commit.
pub(crate) struct Recorded<'a> {
    passed: HashSet<&'a str>,
    failed: &'a BTreeMap<String, Failure>,
    has_same_gpus: bool,
}

impl Outcomes {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Every run of this suite, with its commit. One with the same GPUs comes before others.
    pub(crate) fn of<'a>(
        &'a self,
        suite: &Suite,
    ) -> Vec<(&'a str, impl Fn() -> Recorded<'a> + use<'a>)> {
        let (key, gpus) = (suite_key(suite), gpus_key(suite));
        let mut runs: Vec<_> = self.runs.iter().filter(|run| run.suite == key).collect();
        runs.sort_by_key(|run| run.gpus != gpus);
        let lazily = |run: &'a SuiteRun| {
            let has_same_gpus = run.gpus == gpus;
            let read =
                move || Recorded { passed: self.passed(run), failed: &run.failed, has_same_gpus };
            (run.commit.as_str(), read)
        };
        runs.into_iter().map(lazily).collect()
    }

    /// The packages of the suite's latest green run.
    pub(crate) fn last_green_packages(&self, suite: &Suite) -> Option<BTreeMap<String, String>> {
        let key = suite_key(suite);
        let run = self.runs.iter().rfind(|run| run.suite == key && run.is_green)?;
        serde_json::from_str(self.lists.get(&run.packages)?).ok()
    }

    pub(super) fn record(&mut self, results: &Results) {
        let Some(commit) = &results.commit else { return };
        for suite in results.suites.iter().filter(|it| it.has_clean_tree && !it.tests.is_empty()) {
            self.add(commit, suite);
        }
        let mut commits = HashSet::new();
        let is_recent = |run: &&SuiteRun| {
            commits.insert(run.commit.clone());
            commits.len() <= MAX_COMMITS
        };
        let kept = self.runs.iter().rev().take_while(is_recent).count();
        self.runs.drain(..self.runs.len() - kept);
        let used: HashSet<_> = self.runs.iter().flat_map(|it| [&it.passed, &it.packages]).collect();
        self.lists.retain(|key, _| used.contains(key));
    }

    /// A second run on a commit adds to the first, unless the packages have changed.
    fn add(&mut self, commit: &str, suite: &Suite) {
        let packages = self.keep(serde_json::to_string(&suite.packages).unwrap_or_default());
        let (key, gpus) = (suite_key(suite), gpus_key(suite));
        let is_same =
            |run: &mut SuiteRun| (&*run.commit, &run.suite, &run.gpus) == (commit, &key, &gpus);
        let earlier =
            self.runs.extract_if(.., is_same).next().filter(|run| run.packages == packages);
        let mut passed: BTreeSet<_> =
            earlier.iter().flat_map(|run| self.passed(run)).map(String::from).collect();
        let mut failed = earlier.map(|run| run.failed).unwrap_or_default();

        let mut holders = HashSet::new();
        for test in &suite.tests {
            if test.failure().is_some() && failed.len() < MAX_FAILURES {
                let new = Failure { signature: test.signature.clone(), message: message_of(test) };
                let known = failed.entry(id_digest(&test.id)).or_insert(new);
                known.signature.take_if(|old| Some(&*old) != test.signature.as_ref());
            } else if test.outcome == Outcome::Passed && !test.flaky {
                passed.insert(id_digest(&test.id));
                let name = test.id.split('[').next().unwrap_or_default();
                holders.extend(name.match_indices("::").map(|(at, _)| &name[..at]));
            }
        }
        passed.extend(holders.into_iter().map(id_digest));
        let passed = self.keep(passed.into_iter().collect());
        let is_green = suite.status == Status::Passed;
        self.runs.push(SuiteRun {
            commit: commit.into(),
            suite: key,
            gpus,
            is_green,
            passed,
            packages,
            failed,
        });
    }

    fn keep(&mut self, list: String) -> String {
        let key = digest::short([&list]);
        self.lists.insert(key.clone(), list);
        key
    }

    fn passed(&self, run: &SuiteRun) -> HashSet<&str> {
        let list = self.lists.get(&run.passed).map_or("", String::as_str);
        let starts = (0..list.len()).step_by(ID_DIGITS);
        starts.filter_map(|start| list.get(start..start + ID_DIGITS)).collect()
    }
}

impl Recorded<'_> {
    pub(crate) fn has_passed(&self, test: &Test) -> bool {
        self.passed.contains(&*id_digest(&test.id))
    }

    /// Labels a failed test, and gives its message there if that was another. A test that has both passed
    /// and failed there stays unknown, as does any test on another kind of GPU.
    pub(crate) fn label(&self, test: &Test) -> Option<(OnBase, Option<String>)> {
        let failure = self.failed.get(&id_digest(&test.id));
        match (self.has_passed(test), failure) {
            _ if !self.has_same_gpus => None,
            (true, None) => Some((OnBase::Passes, None)),
            (false, Some(Failure { signature: Some(signature), message })) => {
                let is_same = test.signature.as_ref() == Some(signature);
                let label = if is_same { OnBase::Fails } else { OnBase::Differs };
                Some((label, Some(message.clone()).filter(|it| *it != message_of(test))))
            }
            _ => None,
        }
    }
}

fn message_of(test: &Test) -> String {
    let errors = test.message.iter().chain(&test.other_errors);
    let words: Vec<_> = errors.flat_map(|text| text.split_whitespace()).collect();
    one_line(&words.join(" "), MAX_MESSAGE_CHARS)
}

fn id_digest(id: &str) -> String {
    digest::short([id])[..ID_DIGITS].into()
}

fn suite_key(suite: &Suite) -> String {
    let Suite { name, variant, platform, job, device, arguments_digest, .. } = suite;
    let labels = [variant, platform, job, device, arguments_digest];
    digest::short(labels.map(|it| it.as_deref().unwrap_or_default()).into_iter().chain([&**name]))
}

fn gpus_key(suite: &Suite) -> String {
    let mut models: Vec<_> =
        suite.gpus.iter().map(|it| it.name.as_deref().unwrap_or_default()).collect();
    models.sort_unstable();
    digest::short(models)
}
