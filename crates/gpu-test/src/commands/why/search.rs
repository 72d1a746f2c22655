//! Finds the smallest set of tests and files after which a test fails. This only decides what to try.

use std::collections::HashMap;

use serde::Serialize;

/// A search with no suspect goes on checking its answer until it has used this many processes.
const PROCESSES: usize = 12;
/// If more than this many are needed together, each adds a little, and there is no one to name.
const MOST_CULPRITS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Verdict {
    FailsAlone,
    FailsAfter,
    Random,
    NotReproduced,
}

#[derive(Debug, PartialEq)]
pub(super) struct Finding {
    pub(super) verdict: Verdict,
    pub(super) after: Vec<String>,
    /// `false` if the search was cut short, so that fewer tests may do.
    pub(super) is_complete: bool,
    pub(super) processes: usize,
}

/// What may have come before the test. Each list is in the order of the red run.
#[derive(Default)]
pub(super) struct Candidates {
    pub(super) suspects: Vec<String>,
    pub(super) tests: Vec<String>,
    /// These are only imported.
    pub(super) files: Vec<String>,
}

/// Why the search ends early.
enum Stop {
    /// One sequence has both failed and passed.
    Random,
    GivenUp,
}

struct Search<F> {
    try_after: F,
    known: HashMap<Vec<String>, bool>,
    processes: usize,
}

/// `try_after` runs the test after these others in a new process, and says whether it fails as it did.
/// It returns `None` once no more can be run.
pub(super) async fn search(
    candidates: &Candidates,
    try_after: impl AsyncFnMut(&[String]) -> Option<bool>,
) -> Finding {
    let mut search = Search { try_after, known: HashMap::new(), processes: 0 };
    let outcome = search.culprits(candidates).await;
    let is_complete = !matches!(outcome, Err(Stop::GivenUp));
    let (verdict, after) = match (outcome, search.shortest_failing()) {
        (Err(Stop::Random), _) => (Verdict::Random, Vec::new()),
        (Ok(Some(after)), _) | (Err(Stop::GivenUp), Some(after)) => {
            (if after.is_empty() { Verdict::FailsAlone } else { Verdict::FailsAfter }, after)
        }
        _ => (Verdict::NotReproduced, Vec::new()),
    };
    Finding { verdict, after, is_complete, processes: search.processes }
}

impl<F: AsyncFnMut(&[String]) -> Option<bool>> Search<F> {
    /// Returns `None` if the test never fails.
    async fn culprits(&mut self, candidates: &Candidates) -> Result<Option<Vec<String>>, Stop> {
        let Candidates { suspects, tests, files } = candidates;
        if self.fails_after(&[]).await? {
            self.check(&[], PROCESSES / 2).await?;
            return Ok(Some(Vec::new()));
        }
        if self.fails_after(suspects).await? {
            let culprits = self.minimize(suspects).await?;
            self.run(&culprits).await?;
            return Ok(Some(culprits));
        }

        let one = self.halve(tests).await?;
        let everything = [files.as_slice(), tests].concat();
        let culprits = if self.fails_after(one).await? {
            one.to_vec()
        } else if self.fails_after(&everything).await? {
            self.run(&everything).await?;
            self.minimize(&everything).await?
        } else {
            self.check(&everything, self.processes + 2).await?;
            self.check(&[], PROCESSES.max(self.processes + 2)).await?;
            // A half that failed once, and in no other trial, may have done so by chance.
            let Some(failing) = self.shortest_failing() else { return Ok(None) };
            self.minimize(&failing).await?
        };
        self.run(&culprits).await?;
        self.check(&culprits, PROCESSES).await?;
        Ok(Some(culprits))
    }

    /// Narrows `tests` down to one, on the guess that one is enough. The later half is tried, since a test
    /// that cleans up can undo only what came before it.
    async fn halve<'a>(&mut self, mut tests: &'a [String]) -> Result<&'a [String], Stop> {
        while tests.len() > 1 {
            let (earlier, later) = tests.split_at(tests.len() / 2);
            tests = if self.fails_after(later).await? { later } else { earlier };
        }
        Ok(tests)
    }

    /// `rest` makes the test fail. This finds its shortest beginning that does, keeps the last of that,
    /// and goes on with what comes before.
    async fn minimize(&mut self, mut rest: &[String]) -> Result<Vec<String>, Stop> {
        let mut kept = Vec::new();
        while !rest.is_empty() && !self.fails_after(&kept).await? {
            if kept.len() == MOST_CULPRITS {
                return Err(Stop::GivenUp);
            }
            let (mut passing, mut failing) = (0, rest.len());
            while failing - passing > 1 {
                let middle = passing.midpoint(failing);
                let fails = self.fails_after(&[&rest[..middle], &kept].concat()).await?;
                *(if fails { &mut failing } else { &mut passing }) = middle;
            }
            kept.insert(0, rest[passing].clone());
            rest = &rest[..passing];
        }
        Ok(kept)
    }

    /// Runs the test alone and after `before` in turns, until so many `processes` have been used.
    async fn check(&mut self, before: &[String], processes: usize) -> Result<(), Stop> {
        for before in
            [&[], before].into_iter().cycle().take(processes.saturating_sub(self.processes))
        {
            self.run(before).await?;
        }
        Ok(())
    }

    fn shortest_failing(&self) -> Option<Vec<String>> {
        let failing = self.known.iter().filter(|(_, fails)| **fails).map(|(before, _)| before);
        failing.min_by_key(|before| before.len()).cloned()
    }

    async fn fails_after(&mut self, before: &[String]) -> Result<bool, Stop> {
        match self.known.get(before) {
            Some(&fails) => Ok(fails),
            None => self.run(before).await,
        }
    }

    async fn run(&mut self, before: &[String]) -> Result<bool, Stop> {
        let fails = (self.try_after)(before).await.ok_or(Stop::GivenUp)?;
        self.processes += 1;
        if self.known.insert(before.to_vec(), fails) == Some(!fails) {
            Err(Stop::Random)
        } else {
            Ok(fails)
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// The tests are named by their numbers.
    fn among(count: usize, mut fails: impl FnMut(&[usize]) -> bool) -> Finding {
        let tests = (0..count).map(|number| number.to_string()).collect();
        let try_after = async |before: &[String]| {
            Some(fails(&before.iter().map(|name| name.parse().unwrap()).collect::<Vec<_>>()))
        };
        search(&Candidates { tests, ..Candidates::default() }, try_after).now_or_never().unwrap()
    }

    #[test]
    fn any_one_of_256_is_found_in_twelve_processes() {
        for polluter in 0..256 {
            let finding = among(256, |before| before.contains(&polluter));
            assert_eq!((finding.after, finding.processes), (vec![polluter.to_string()], 12));
        }
    }

    #[test]
    fn any_pair_is_found() {
        for (first, second) in
            (0..20).flat_map(|second| (0..second).map(move |first| (first, second)))
        {
            let finding = among(20, |before| before.contains(&first) && before.contains(&second));
            assert_eq!(finding.after, [first.to_string(), second.to_string()]);
        }
    }

    #[test]
    fn a_test_that_cleans_up_hides_no_later_polluter() {
        for cleaner in 3..17 {
            let is_polluted = |before: &[usize]| {
                before
                    .iter()
                    .rfind(|test| [2, cleaner, 17].contains(test))
                    .is_some_and(|it| *it != cleaner)
            };
            assert_eq!(among(20, is_polluted).after, ["17"]);
        }
    }

    #[test]
    fn a_leak_in_every_test_is_blamed_on_no_few() {
        let finding = among(40, |before| before.len() >= 30);
        assert_eq!((finding.verdict, finding.is_complete), (Verdict::FailsAfter, false));
        assert_eq!(finding.after.len(), 30);
    }

    #[test]
    fn a_random_failure_is_nearly_always_called_so() {
        let mut rng = fastrand::Rng::with_seed(1);
        let verdicts = (0..500).map(|round| among(round % 10, |_| rng.bool()).verdict);
        assert!(verdicts.filter(|verdict| *verdict == Verdict::Random).count() > 470);
    }
}
