//! When things happened, and on which machine.

use serde::{Deserialize, Serialize, Serializer};

use super::{Gpu, Status};

/// The folder beside merged reports that has a folder for each part, with that part's `logs`.
#[doc(hidden)]
pub const MERGED_PARTS: &str = "merged-parts";

/// A timed step of a run, such as the checkout, a set-up step, a suite or the coverage report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// What was done.
    pub name: String,
    /// In merged results, an index into [`Results::parts`](crate::Results::parts).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<usize>,
    /// Seconds from the start of its run.
    #[serde(serialize_with = "rounded")]
    pub start: f64,
    /// How long the step took, in seconds.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
}

impl Step {
    /// A step of a run that was not merged.
    pub fn new(name: impl Into<String>, start: f64, duration: f64) -> Self {
        Self { name: name.into(), part: None, start, duration }
    }
}

/// One of the runs that were merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Part {
    /// A label made of the run's suites, job, platform, device and shard.
    pub name: String,
    /// The name of its folder in `merged-parts`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// How the run ended.
    pub status: Status,
    /// When the run began, in seconds since 1970.
    pub started: Option<f64>,
    /// Seconds of wall time.
    #[serde(serialize_with = "rounded")]
    pub duration: f64,
    /// The GPUs that its suites could see.
    pub gpus: Vec<Gpu>,
}

/// Serializes seconds to the microsecond. Further digits are noise, and make the file larger.
pub(crate) fn rounded<S: Serializer>(
    seconds: &(impl Copy + Into<Option<f64>>),
    to: S,
) -> Result<S::Ok, S::Error> {
    let seconds: Option<f64> = (*seconds).into();
    seconds.map(|seconds| (seconds * 1e6).round() / 1e6).serialize(to)
}
