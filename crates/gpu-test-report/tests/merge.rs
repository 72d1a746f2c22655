//! Shards and jobs, joined.
#![allow(clippy::unwrap_used)]

use gpu_test_report::{
    Merged, Outcome, Results, Source, Split, Status, Step, Suite, Test, Worker, merge,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A shard that passed the tests with these numbers, of `total`.
fn shard(name: &str, total: usize, tests: impl IntoIterator<Item = usize>) -> Results {
    let mut split = Split::default();
    split.total = total;
    split.collection = "c0".into();
    split.assignment = "a0".into();
    let mut suite = Suite::new("unit");
    suite.status = Status::Passed;
    suite.shard = Some(name.into());
    suite.split = Some(split);
    suite.tests.extend(
        tests.into_iter().map(|number| Test::new(format!("t.py::{number}"), Outcome::Passed)),
    );
    let mut results = Results::new(Status::Passed);
    results.commit = Some("abc".into());
    results.suites.push(suite);
    results
}

fn halves() -> [Results; 2] {
    [shard("1/2", 4, [0, 1]), shard("2/2", 4, [2, 3])]
}

fn merged(runs: impl IntoIterator<Item = Results>) -> Merged {
    merge(runs.into_iter().zip('a'..).map(|(run, name)| Source::new(name, run)).collect())
}

fn split(run: &mut Results) -> &mut Split {
    run.suites[0].split.as_mut().unwrap()
}

#[test]
fn whatever_is_wrong_with_one_shard_fails_the_whole_by_name() {
    type Damage = fn(&mut Results);
    let cases: [(Damage, &str); 16] = [
        (|run| run.commit = Some("def".into()), "different commits: abc in a; def in b"),
        (|run| run.commit = None, "no commit in b"),
        (
            |run| split(run).collection = "c1".into(),
            "different tests: 4 (c0) in 1/2; 4 (c1) in 2/2",
        ),
        (|run| split(run).assignment = "a1".into(), "split it differently"),
        (|run| run.suites[0].split = None, "shard 2/2 does not say how it split"),
        (|run| run.suites[0].shard = Some("2/3".into()), "numbers of shards: 2 in a; 3 in b"),
        (|run| run.suites[0].shard = None, "numbers of shards: 1 in b; 2 in a"),
        (|run| run.suites[0].shard = Some("3/2".into()), "`3/2` in b is not a shard"),
        (|run| run.suites[0].shard = Some("1/2".into()), "shard 1/2 ran more than once"),
        (|run| run.suites[0].tests[0].id = "t.py::0".into(), "ran t.py::0 (1/2 and 2/2)"),
        (|run| run.suites[0].tests.truncate(1), "4 tests were collected, but the shards report 3"),
        (|run| run.suites[0].status = Status::Skipped, "shard 2/2 skipped it, but shard 1/2 ran"),
        (|run| run.suites[0].tests[0].last.outcome = Outcome::Failed, "2/2 in b has a suite that"),
        (|run| run.status = Status::Cancelled, "unit 2/2 in b was cancelled"),
        (|run| run.status = Status::Error, "unit 2/2 in b ended in an error"),
        (|run| run.suites.clear(), "b has no suites"),
    ];
    assert_eq!(merged(halves()).results.status, Status::Passed);
    for (damage, expected) in cases {
        let mut runs = halves();
        damage(&mut runs[1]);
        let Results { status, reason, .. } = merged(runs).results;
        assert_eq!(status, Status::Failed, "{expected}");
        assert!(reason.as_ref().unwrap().contains(expected), "{reason:?}");
    }
}

#[test]
fn an_absurd_number_of_shards_is_not_listed() {
    let mismatches = merged([shard("2/4000000000", 1, [0])]).mismatches;
    assert!(
        mismatches[0].ends_with("6/4000000000 and 3999999994 more are missing"),
        "{mismatches:?}"
    );
}

#[test]
fn a_suite_that_its_only_shard_skipped_is_skipped() {
    let mut runs = [shard("1/2", 1, []), shard("2/2", 1, [])];
    runs[1].suites[0].status = Status::Skipped;
    assert_eq!(merged(runs).results.status, Status::Skipped);
}

#[test]
fn one_job_does_not_replace_another_that_has_its_labels() {
    let run = |origin: &str, attempt, started, status| {
        let mut results = shard("1/1", 1, [0]);
        results.attempt = Some(attempt);
        results.started = Some(started);
        results.status = status;
        let mut source = Source::new(origin, results);
        source.origin = Some(origin.into());
        source
    };
    let after_a_failure = |later| merge(vec![run("linux", 1, 1.0, Status::Failed), later]).results;
    assert_eq!(after_a_failure(run("linux", 2, 2.0, Status::Passed)).status, Status::Passed);
    assert_eq!(after_a_failure(run("linux", 1, 2.0, Status::Passed)).status, Status::Failed);
    assert_eq!(after_a_failure(run("windows", 2, 2.0, Status::Passed)).status, Status::Failed);
}

/// An unsharded run of one test, or of none if the suite was skipped.
fn run_at(started: f64, id: &str, outcome: Option<Outcome>) -> Results {
    let mut suite = Suite::new("unit");
    suite.status = match outcome {
        None => Status::Skipped,
        Some(outcome) if outcome.is_failure() => Status::Failed,
        Some(_) => Status::Passed,
    };
    suite.tests.extend(outcome.map(|outcome| Test::new(id, outcome)));
    let mut results = Results::new(suite.status);
    results.started = Some(started);
    results.duration = 10.0;
    results.suites.push(suite);
    results
}

#[test]
fn only_a_pass_redeems_the_failure_of_an_earlier_run() {
    let passed = Some(Outcome::Passed);
    let skipped = Some(Outcome::Skipped);
    for (failed, later, outcome, expected) in [
        ("t.py::a", "t.py::a", passed, Status::Passed),
        ("t.py::a", "t.py::a", skipped, Status::Failed),
        ("t.py::a", "t.py::a", Some(Outcome::Xfailed), Status::Failed),
        ("t.py::a", "t.py", skipped, Status::Failed),
        ("t.py::a", "", None, Status::Failed),
        ("t.py", "t.py::a", passed, Status::Passed),
        ("t.py", "t.py::a", skipped, Status::Failed),
        ("t.py", "t.py", skipped, Status::Failed),
        ("(session)", "t.py::a", passed, Status::Passed),
        ("(session)", "t.py::a", skipped, Status::Failed),
        ("bash qa.sh", "", None, Status::Failed),
    ] {
        // A known job's earlier attempt is never taken for a run of other tests.
        for origin in [None, Some("job".to_owned())] {
            let runs = [run_at(0.0, failed, Some(Outcome::Error)), run_at(20.0, later, outcome)];
            let sources = (1..).zip(runs).map(|(attempt, mut run)| {
                run.attempt = Some(attempt);
                let mut source = Source::new("part", run);
                source.origin.clone_from(&origin);
                source
            });
            let status = merge(sources.collect()).results.status;
            assert_eq!(status, expected, "{failed}, then {later}: {outcome:?}");
        }
    }
    let mut failed_set_up = run_at(0.0, "", None);
    failed_set_up.status = Status::Failed;
    failed_set_up.suites[0].status = Status::Failed;
    for earlier in [failed_set_up, run_at(0.0, "t.py::a", Some(Outcome::Unfinished))] {
        let after = |outcome| merged([earlier.clone(), run_at(20.0, "t.py::a", outcome)]).results;
        assert_eq!((after(passed).status, after(None).status), (Status::Passed, Status::Failed));
    }
    let history = [(0.0, Some(Outcome::Failed)), (20.0, passed), (40.0, skipped)];
    let runs = history.map(|(started, outcome)| run_at(started, "t.py::a", outcome));
    assert_eq!(merged(runs).results.status, Status::Passed);
}

#[test]
fn one_suites_pass_does_not_redeem_the_failed_set_up_of_another() {
    let with_second = |started, outcome, status, reason: &str| {
        let mut run = run_at(started, "t.py::a", Some(outcome));
        let mut suite = Suite::new("qa");
        suite.status = status;
        suite.reason = Some(reason.into());
        run.suites.push(suite);
        run
    };
    let first = with_second(0.0, Outcome::Failed, Status::Failed, "its set-up failed");
    let second = with_second(20.0, Outcome::Passed, Status::Skipped, "it needs nvcc");
    assert!(merged([first, second]).mismatches[0].contains("suite `qa` failed"));
}

#[test]
fn a_run_that_began_before_another_ended_is_no_rerun_of_it() {
    let status = |starts: &[f64]| {
        let passes = starts.iter().map(|&start| run_at(start, "t.py::a", Some(Outcome::Passed)));
        merged(passes.chain([run_at(0.0, "t.py::a", Some(Outcome::Failed))])).results.status
    };
    assert_eq!(status(&[11.0]), Status::Passed);
    assert_eq!(status(&[9.0]), Status::Failed);
    assert_eq!(status(&[9.0, 30.0]), Status::Failed);
}

#[test]
fn workers_are_renumbered_and_times_count_from_the_start_of_their_part() {
    let runs = halves().map(|mut run| {
        run.steps.push(Step::new("Set-up", 0.0, 10.0));
        let suite = &mut run.suites[0];
        suite.start = 10.0;
        suite.duration = 3.0;
        suite.workers = vec![Worker::new(0)];
        suite.tests[0].last.worker = Some(0);
        suite.tests[0].last.start = Some(1.0);
        run
    });
    let mut other = shard("1/1", 1, [0]);
    other.suites[0].platform = Some("cuda".into());
    let once = merged(runs).results;
    for whole in [merged([other, once.clone()]).results, once] {
        let suite = &whole.suites[0];
        let workers: Vec<_> =
            suite.workers.iter().map(|worker| (worker.number, worker.part, worker.start)).collect();
        assert_eq!(workers, [(0, Some(0), 10.0), (1, Some(1), 10.0)]);
        assert_eq!((suite.tests[2].worker, suite.tests[2].start), (Some(1), Some(11.0)));
        assert_eq!((suite.start, suite.duration, &suite.shard), (0.0, 6.0, &None));
        assert_eq!((whole.steps[1].part, &whole.parts[1].name[..]), (Some(1), "unit 2/2"));
        assert_eq!(whole.status, Status::Passed);
    }
}

/// Each test's shard, and every run in any order. A shard has an attempt that failed, one that
/// passed, and a copy of that.
fn shuffled_runs() -> impl Strategy<Value = (Vec<usize>, Vec<Results>)> {
    let owners = (1..6usize).prop_flat_map(|n| (Just(n), prop::collection::vec(1..=n, 1..20)));
    (owners, any::<bool>()).prop_flat_map(|((count, owners), by_attempt)| {
        let runs = (1..=count).flat_map(|number| {
            let tests = (0..owners.len()).filter(|&test| owners[test] == number);
            let mut good = shard(&format!("{number}/{count}"), owners.len(), tests);
            let mut bad = good.clone();
            bad.status = Status::Failed;
            bad.started = Some(5.0);
            good.started = Some(9.0);
            if by_attempt {
                good.attempt = Some(2);
                good.started = Some(1.0);
            }
            [bad, good.clone(), good]
        });
        let runs: Vec<_> = runs.collect();
        (Just(owners), Just(runs).prop_shuffle())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn the_latest_attempts_give_each_test_once_and_none_can_be_lost((owners, runs) in shuffled_runs()) {
        let whole = merged(runs.clone()).results;
        prop_assert_eq!((whole.status, whole.counts().passed), (Status::Passed, owners.len()));
        prop_assert_eq!(&merged(runs.iter().rev().cloned()).results, &whole);
        prop_assert_eq!(&merged([whole.clone()]).results, &whole);

        let lost = runs[0].suites[0].shard.clone();
        let rest = merged(runs.into_iter().filter(|run| run.suites[0].shard != lost));
        prop_assert_eq!(rest.results.status, Status::Failed);
        prop_assert!(rest.used.is_empty() || rest.mismatches[0].contains(&lost.unwrap()));
    }
}
