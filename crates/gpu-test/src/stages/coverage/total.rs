//! The rule that `run`, `merge` and `coverage report` share: a total is whole, or there is none.

use std::collections::BTreeMap;

use gpu_test_coverage::{Combine, Combined, Error};
use gpu_test_report::{Coverage, CoverageNotes};

use crate::base::error::{Failure, Fault, Result};
use crate::console::Console;
use crate::repository;

/// How many gaps are named. A suite with many processes may have the same trouble in each.
const MAX_GAPS_NAMED: usize = 10;
const UNUSABLE_HINT: &str = "if suites differ in whether they measure branches, set \
    `coverage.branch` for all of them; otherwise measure again";

/// What the results say of coverage.
pub(crate) struct Conclusion {
    pub(crate) coverage: Option<Coverage>,
    pub(crate) notes: CoverageNotes,
    /// Fails if a threshold is not met, or had to be judged and was not.
    pub(crate) verdict: Result<()>,
}

/// What is known of a total before it is computed.
#[derive(Default)]
pub(crate) struct Total {
    /// Whether there is a threshold, even one whose value is not known here.
    pub(crate) has_threshold: bool,
    pub(crate) fail_under: Option<f64>,
    /// Why the run is, on purpose, only a part of the tests. No threshold is then judged.
    pub(crate) partial: Option<String>,
    /// The titles of the suites whose pytest-cov threshold this shard leaves to `merge`.
    pub(crate) pytest_cov: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// What the data lacks.
    gaps: Vec<Failure>,
}

impl Total {
    /// Rules out a total.
    pub(crate) fn lacks(&mut self, gap: Failure) {
        if self.gaps.iter().all(|known| known.reason != gap.reason) {
            self.gaps.push(gap);
        }
    }

    /// Prints a warning, and keeps it for the reports.
    pub(crate) fn warn(&mut self, warning: String, console: &Console) {
        if !self.warnings.contains(&warning) {
            console.warning(&warning);
            self.warnings.push(warning);
        }
    }

    /// Warns, as `coverage run` does, of each entry of `source` that no process has imported.
    pub(crate) fn warn_of_unimported(
        &mut self,
        modules: &BTreeMap<String, bool>,
        console: &Console,
    ) {
        for (name, _) in modules.iter().filter(|(_, was_imported)| !**was_imported) {
            let warning = format!(
                "the coverage source `{name}` is no folder and was never imported, so none of it counts"
            );
            self.warn(warning, console);
        }
    }

    /// Sets `partial`, if `suites` did not run on purpose or the tests were selected.
    pub(crate) fn excuse(&mut self, suites: &[String], selects_tests: bool) {
        let names: Vec<_> = suites.iter().map(|name| format!("`{name}`")).collect();
        self.partial = match &names[..] {
            [] if selects_tests => Some("the arguments select only some tests".into()),
            [] => None,
            [name] => Some(format!("suite {name} did not run")),
            names => Some(format!("the suites {} did not run", names.join(", "))),
        };
    }

    /// Combines what can be combined. Whatever cannot is a gap.
    pub(crate) async fn combine(
        &mut self,
        fragments: Combine,
        console: &Console,
    ) -> Option<Combined> {
        let outcome = super::combine_in_background(fragments, console).await;
        let workspace = repository::workspace().unwrap_or_default();
        for problem in super::skipped(&outcome) {
            let path = repository::relative(&problem.path, &workspace);
            let reason = format!("cannot use the data in {path}: {}", problem.reason);
            self.lacks(Failure::new(Fault::Project, reason).with_hint(UNUSABLE_HINT));
        }
        match outcome {
            Ok(combined) => return Some(combined),
            Err(Error::NoData { .. }) if !self.gaps.is_empty() => {}
            Err(error) => self.lacks(super::failure(error)),
        }
        None
    }

    /// A line for each gap.
    pub(crate) fn missing(&self, console: &Console) -> Vec<String> {
        let named = self.gaps.iter().take(MAX_GAPS_NAMED);
        let mut lines: Vec<_> = named.map(|gap| console.mask(&gap.reason).into_owned()).collect();
        if self.gaps.len() > lines.len() {
            lines.push(format!("and {} more", self.gaps.len() - lines.len()));
        }
        lines
    }

    /// Fails if the data lacks anything. Call this before computing the figures.
    pub(crate) fn check_whole(&self, console: &Console) -> Result<()> {
        let Some(first) = self.gaps.first() else { return Ok(()) };
        let hint = self.gaps.iter().find_map(|gap| gap.hint.clone());
        Err(Failure { fault: first.fault, reason: self.missing(console).join("\n"), hint })
    }

    /// `figures` is `None` if nothing was to be measured, and an error if they cannot be computed.
    pub(crate) fn conclude(
        mut self,
        figures: Result<Option<Coverage>>,
        console: &Console,
    ) -> Conclusion {
        let is_part = self.partial.is_some();
        let (coverage, verdict) = match figures {
            Ok(None) => (None, Ok(())),
            Ok(Some(mut coverage)) => {
                coverage.too_low &= !is_part;
                self.fail_under = coverage.fail_under.filter(|_| is_part);
                let verdict = super::check_threshold(&coverage);
                (Some(coverage), verdict)
            }
            Err(failure) => {
                if self.gaps.is_empty() {
                    self.lacks(failure.clone());
                }
                if self.has_threshold && !is_part {
                    (None, Err(failure.prefixed("`fail-under` cannot be judged")))
                } else if failure.fault == Fault::Infrastructure {
                    (None, Err(failure.prefixed("cannot report coverage")))
                } else {
                    console.warning(&failure.prefixed("cannot report coverage").as_warning());
                    (None, Ok(()))
                }
            }
        };
        let mut notes = CoverageNotes::default();
        notes.missing = self.missing(console);
        notes.fail_under = self.fail_under.filter(|&least| least > 0.0);
        notes.partial = self.partial.filter(|_| coverage.is_some() || notes.fail_under.is_some());
        notes.pytest_cov = self.pytest_cov;
        notes.warnings = self.warnings;
        for sentence in notes.unjudged() {
            console.notice(&sentence);
        }
        Conclusion { coverage, notes, verdict }
    }
}
