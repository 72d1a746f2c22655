//! Whatever happens to a run's records, its journal or its parts, a red run stays red, and a run that
//! has lost a result is not green.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use gpu_test_report::{
    Journal, Outcome, Problem, Record, Results, Source, Split, Status, Suite, Test, Worker, judge,
    merge, write_all,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// One job: a shard of one suite, or the whole of it.
#[derive(Clone, Debug)]
struct Job {
    shard: Option<String>,
    split: Option<Split>,
    tests: Vec<(String, Outcome)>,
    fails_outside_its_suite: bool,
}

impl Job {
    fn is_red(&self) -> bool {
        self.fails_outside_its_suite || self.tests.iter().any(|(_, outcome)| outcome.is_failure())
    }

    /// The suite always claims to have passed, so that only the proof can make the run red.
    fn records(&self) -> Vec<Record> {
        let mut records = vec![Record::Began(0.0)];
        records.extend(self.split.clone().map(Record::Split));
        records.push(Record::Expected(self.tests.iter().map(|(id, _)| id.clone()).collect()));
        for (id, outcome) in &self.tests {
            records.push(Record::Started(id.clone()));
            records.push(Record::Finished(Test::new(id, *outcome).into()));
        }
        records.push(Record::Worker(Worker::new(0)));
        records.push(Record::Ended { status: Status::Passed, reason: None, duration: 1.0 });
        records
    }

    fn journal(&self, records: Vec<Record>, folder: &Path) -> Journal {
        let mut suite = Suite::new("unit");
        suite.shard.clone_from(&self.shard);
        let mut results = Results::new(Status::Cancelled);
        results.suites.push(suite);
        let mut journal = Journal::create(folder, results).unwrap();
        for record in records {
            journal.record(0, record);
        }
        journal
    }

    fn judge(&self, records: Vec<Record>) -> Results {
        let mut problems = Vec::new();
        if self.fails_outside_its_suite {
            problems.push(Problem::new(Status::Error, "the upload failed"));
        }
        judge(self.journal(records, tempfile::tempdir().unwrap().path()).close(), &problems)
    }
}

/// The jobs of one run. About half of the runs are green.
fn jobs() -> impl Strategy<Value = Vec<Job>> {
    let outcome = prop_oneof![
        12 => select(vec![Outcome::Passed, Outcome::Skipped, Outcome::Xfailed]),
        1 => select(vec![Outcome::Failed, Outcome::Error]),
    ];
    let job = (prop::collection::vec(outcome, 1..5), prop::bool::weighted(0.1));
    (prop::collection::vec(job, 1..4), any::<bool>()).prop_map(|(jobs, coarse)| {
        let count = jobs.len();
        let mut split = Split::default();
        split.total = jobs.iter().map(|(outcomes, _)| outcomes.len()).sum();
        split.coarse = coarse;
        let job = |(number, (outcomes, fails)): (usize, (Vec<Outcome>, bool))| Job {
            shard: Some(format!("{number}/{count}")).filter(|_| count > 1),
            split: Some(split.clone()).filter(|_| count > 1),
            tests: (0..).map(|test| format!("{number}.py::{test}")).zip(outcomes).collect(),
            fails_outside_its_suite: fails,
        };
        (1..).zip(jobs).map(job).collect()
    })
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Drop,
    Repeat,
    /// Replaces one byte.
    Corrupt(Index, u8),
    Truncate(Index),
}

fn damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        Just(Damage::Drop),
        Just(Damage::Repeat),
        any::<(Index, u8)>().prop_map(|(at, byte)| Damage::Corrupt(at, byte)),
        any::<Index>().prop_map(Damage::Truncate),
    ]
}

fn apply(damage: Damage, texts: &mut Vec<Vec<u8>>, index: usize) {
    let length = texts[index].len();
    match damage {
        Damage::Drop => drop(texts.remove(index)),
        Damage::Repeat => texts.insert(index, texts[index].clone()),
        Damage::Corrupt(at, byte) => texts[index][at.index(length)] = byte,
        Damage::Truncate(at) => texts[index].truncate(at.index(length)),
    }
}

fn is_green(results: &Results) -> bool {
    matches!(results.status, Status::Passed | Status::Skipped)
}

fn merged(parts: impl IntoIterator<Item = Results>) -> Results {
    merge(parts.into_iter().map(|part| Source::new("part", part)).collect()).results
}

fn junit_is_red(results: &Results) -> bool {
    let folder = tempfile::tempdir().unwrap();
    write_all(results, folder.path()).unwrap();
    let xml = fs::read_to_string(folder.path().join("junit.xml")).unwrap();
    xml.contains("<error") || xml.contains("<failure")
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..Default::default() })]

    #[test]
    fn an_undamaged_run_is_red_exactly_if_something_failed_and_so_is_its_junit(jobs in jobs()) {
        let parts: Vec<_> = jobs.iter().map(|job| job.judge(job.records())).collect();
        prop_assert_eq!(junit_is_red(&parts[0]), jobs[0].is_red());
        let whole = merged(parts);
        prop_assert_eq!(!is_green(&whole), jobs.iter().any(Job::is_red));
        prop_assert_eq!(junit_is_red(&whole), !is_green(&whole));
    }

    #[test]
    fn no_damage_to_a_record_makes_a_run_green(jobs in jobs(), which: Index, damage in damage()) {
        let records = jobs[0].records();
        let index = which.index(records.len());
        let is_result = matches!(records[index], Record::Finished(_) | Record::Ended { .. });
        let mut texts = records.iter().map(|record| serde_json::to_vec(record).unwrap()).collect();
        apply(damage, &mut texts, index);
        let damaged: Vec<_> = texts.iter().flat_map(|text| serde_json::from_slice(text)).collect();
        let has_lost_a_result = is_result && damaged.len() < records.len();

        let results = jobs[0].judge(damaged);
        prop_assert!(!is_green(&results) || !(jobs[0].is_red() || has_lost_a_result));
    }

    #[test]
    fn a_journal_never_gives_a_green_run(jobs in jobs(), which: Index, damage in damage()) {
        let folder = tempfile::tempdir().unwrap();
        drop(jobs[0].journal(jobs[0].records(), folder.path()));
        let path = folder.path().join("journal.jsonl");
        let mut lines: Vec<_> = fs::read_to_string(&path).unwrap().lines().map(Vec::from).collect();
        let index = which.index(lines.len());
        apply(damage, &mut lines, index);
        fs::write(&path, lines.join(&b'\n')).unwrap();

        let recovered = Journal::recover(folder.path());
        prop_assert!(recovered.is_ok() || index == 0, "only the first line is indispensable");
        if let Ok(results) = recovered {
            prop_assert!(!is_green(&merged(results)));
        }
    }

    #[test]
    fn no_damage_to_a_part_makes_a_merge_green(jobs in jobs(), which: Index, damage in damage()) {
        let text = |job: &Job| serde_json::to_vec(&job.judge(job.records())).unwrap();
        let mut texts = jobs.iter().map(text).collect();
        apply(damage, &mut texts, which.index(jobs.len()));
        let parts: Vec<_> = texts.iter().flat_map(|text| serde_json::from_slice(text)).collect();
        let has_lost_a_part = parts.len() < jobs.len();

        prop_assert!(!is_green(&merged(parts)) || !(jobs.iter().any(Job::is_red) || has_lost_a_part));
    }

    #[test]
    fn a_part_that_has_lost_a_result_is_red_whatever_it_claims(jobs in jobs(), job: Index, test: Index) {
        let mut parts: Vec<_> = jobs.iter().map(|job| job.judge(job.records())).collect();
        let part = &mut parts[job.index(jobs.len())];
        part.status = Status::Passed;
        let suite = &mut part.suites[0];
        suite.status = Status::Passed;
        suite.tests.remove(test.index(suite.tests.len()));

        let whole = merged(parts);
        prop_assert!(!is_green(&whole));
        prop_assert!(whole.tests().any(|(_, test)| test.id == "(missing)"));
    }
}
