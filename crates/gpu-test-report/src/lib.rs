#![doc = include_str!("../README.md")]

mod files;
mod grouping;
mod html;
mod journal;
mod junit;
mod markdown;
mod merge;
mod model;
mod rerun;
mod stopwatch;
mod text;
mod verdict;

pub use files::{Error, REPORTS, write_all, write_junit, write_reports};
#[doc(hidden)]
pub use grouping::{FailureKey, Group, Standing, groups, without_numbers};
#[doc(hidden)]
pub use journal::{Journal, Record};
pub use markdown::markdown;
pub use merge::{Merged, Source, merge};
pub use model::{
    Attempt, Cause, ChangedLines, Counts, Coverage, CoverageNotes, Gpu, Identity, MERGED_PARTS,
    OnBase, Outcome, Part, Recent, Results, Reused, Split, StateChange, Status, Step, Subtests,
    Suite, Test, Version, Voided, WarningCount, Worker,
};
#[doc(hidden)]
pub use rerun::{RerunLine, selector};
#[doc(hidden)]
pub use stopwatch::{Lap, Stopwatch};
#[doc(hidden)]
pub use text::{elapsed, one_line, printable};
#[doc(hidden)]
pub use verdict::{Problem, judge};
