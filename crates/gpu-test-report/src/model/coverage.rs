//! How much of the code the tests ran.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The coverage of a whole run. It displays as a phrase, such as `87% covered`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Coverage {
    /// The percentage that is covered.
    pub total: f64,
    /// The total as coverage.py prints it, without a `%`.
    pub display: String,
    /// The minimum required percentage, if one is set.
    pub fail_under: Option<f64>,
    /// Whether the total was judged, and is below `fail_under`.
    pub too_low: bool,
    /// The coverage of the changed lines, or `None` if the changes are not known.
    pub changed: Option<ChangedLines>,
}

impl Coverage {
    /// Creates a total with no minimum and no changed lines.
    pub fn new(total: f64, display: impl Into<String>) -> Self {
        Self { total, display: display.into(), fail_under: None, too_low: false, changed: None }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fail_under {
            None => write!(f, "{}% covered", self.display),
            Some(least) if self.too_low => {
                // Round down, so that a total below the minimum is never shown as equal to it.
                let total = (self.total * 100.0).floor() / 100.0;
                write!(f, "{total}% covered, which is less than the required {least}%")
            }
            Some(least) => write!(f, "{}% covered, and {least}% is required", self.display),
        }
    }
}

/// Why a run has no coverage total, or has one that was not judged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CoverageNotes {
    /// The minimum required percentage, if one is set and was not judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fail_under: Option<f64>,
    /// What the data lacks. If it lacks anything, there is no total.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// Why the run is, on purpose, only a part of the tests. `fail_under` is then not judged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial: Option<String>,
    /// In a shard, the titles of the suites whose pytest-cov threshold is left to the merge.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pytest_cov: Vec<String>,
    /// What deserves a look, but does not rule out a total.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl CoverageNotes {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A sentence for each threshold that was not judged on purpose.
    #[doc(hidden)]
    pub fn unjudged(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if let (Some(least), Some(reason)) = (self.fail_under, &self.partial) {
            sentences.push(format!("The required {least}% is not judged: {reason}"));
        }
        for suite in &self.pytest_cov {
            sentences.push(format!(
                "Suite {suite}: pytest-cov's threshold is not judged on one shard, but by `merge`"
            ));
        }
        sentences
    }
}

/// The statements that a change touched. It displays as `3 of 4 changed statements ran (75%)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangedLines {
    /// The number of changed statements in the files that were measured.
    pub statements: usize,
    /// The first line of each changed statement that never ran, keyed by the file's path from the
    /// repository's root.
    pub missed: BTreeMap<String, Vec<u32>>,
    /// The files that have changed statements but were never measured, from the repository's root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmeasured: Vec<String>,
}

impl ChangedLines {
    /// Each file that has missed lines, with those lines in the form `3-5, 9`.
    #[doc(hidden)]
    pub fn missed_ranges(&self) -> impl Iterator<Item = (&str, String)> {
        let range = |run: &[u32]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        self.missed.iter().map(move |(path, lines)| {
            let runs = lines.chunk_by(|a, b| a.checked_add(1) == Some(*b));
            (path.as_str(), runs.map(range).collect::<Vec<_>>().join(", "))
        })
    }
}

impl fmt::Display for ChangedLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.statements;
        let ran = all.saturating_sub(self.missed.values().map(Vec::len).sum());
        let plural = if all == 1 { "" } else { "s" };
        match (ran * 100).checked_div(all) {
            Some(percent) => write!(f, "{ran} of {all} changed statement{plural} ran ({percent}%)"),
            None => f.write_str("no measured statement changed"),
        }?;
        match self.unmeasured.len() {
            0 => Ok(()),
            1 => f.write_str(", and 1 changed file was not measured"),
            files => write!(f, ", and {files} changed files were not measured"),
        }
    }
}
