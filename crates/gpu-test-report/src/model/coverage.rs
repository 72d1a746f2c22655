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
    /// Whether the total is below `fail_under`.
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

/// The statements that a change touched. It displays as `3 of 4 changed statements ran (75%)`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangedLines {
    /// The number of changed statements in the files that were measured.
    pub statements: usize,
    /// The first line of each changed statement that never ran, keyed by the file's path from the
    /// repository's root.
    pub missed: BTreeMap<String, Vec<u32>>,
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
        }
    }
}
