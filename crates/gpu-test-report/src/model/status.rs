//! How a run, a suite or a test ended.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a suite or a run ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// Tests ran, and none failed.
    Passed,
    /// A test failed or did not finish, or no test was collected.
    Failed,
    /// Nothing was run, on purpose.
    Skipped,
    /// The run was stopped from outside, as by a signal.
    #[default]
    Cancelled,
    /// The usage, the configuration or the machine is wrong.
    Error,
}

impl Status {
    /// Whether the status lets a CI job succeed.
    #[doc(hidden)]
    pub fn is_green(self) -> bool {
        matches!(self, Self::Passed | Self::Skipped)
    }
}

/// How a test ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// The test passed.
    Passed,
    /// The test failed, crashed or timed out.
    Failed,
    /// The test's collection, set-up or teardown failed.
    Error,
    /// The test was skipped.
    Skipped,
    /// The test failed, as its `xfail` mark expected.
    Xfailed,
    /// The test passed, although its `xfail` mark expected a failure.
    Xpassed,
    /// The run ended before the test had a result.
    #[default]
    Unfinished,
}

impl Outcome {
    /// Whether the outcome is `Failed` or `Error`.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}

/// What ended a test, other than its own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cause {
    /// The test's process died.
    Crash,
    /// The test's time limit, or the run's, ran out.
    Timeout,
    /// The test left the GPU unusable for its process.
    Device,
    /// The run was cancelled.
    Cancelled,
}

macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_serialized!(Status, Outcome, Cause);
