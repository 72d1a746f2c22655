//! Resuming: what an earlier run leaves for a later one, and what the later one takes from it.

mod artifacts;
mod coverage;
mod earlier;
mod failures;
mod identity;
pub(crate) mod outside_files;
mod vetting;

pub(crate) use self::artifacts::ProgressArtifacts;
pub(crate) use self::coverage::CoverageSaver;
pub(crate) use self::earlier::{Earlier, EarlierSuite};
pub(crate) use self::failures::EarlierFailures;
pub(crate) use self::identity::{Surroundings, VARIABLE, describe_machine_changes};
