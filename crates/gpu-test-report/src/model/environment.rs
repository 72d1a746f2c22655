//! The package versions and the GPUs that a suite ran with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What a suite's results depend on, beside [`Suite::packages`](crate::Suite::packages).
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(clippy::exhaustive_structs, reason = "only this project's crates use it")]
pub struct Identity {
    /// For each thing that is named in words, its version or a digest of it.
    pub parts: BTreeMap<String, String>,
    /// In a measured suite, the project's root as the coverage data spells it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<String>,
}

/// The version of a package, of Python, or of the CUDA that torch was built for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// The name of the package, or of Python or CUDA.
    pub name: String,
    /// The full version string.
    pub version: String,
    /// Whether the version was checked against a requirement, and met it.
    pub verified: bool,
}

impl Version {
    /// Creates a record of an installed version.
    pub fn new(name: impl Into<String>, version: impl Into<String>, verified: bool) -> Self {
        Self { name: name.into(), version: version.into(), verified }
    }
}

/// A GPU's state before the suite ran. A field is `None` if the driver did not report it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// The GPU's index among those that the suite could see.
    pub index: usize,
    /// The GPU's entry in the visibility variable (such as `CUDA_VISIBLE_DEVICES`).
    /// [`Worker::gpus`](crate::Worker::gpus) uses the same names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub visible_as: Option<String>,
    /// The product's name.
    pub name: Option<String>,
    /// The GPU's unique id.
    pub uuid: Option<String>,
    /// The CUDA compute capability, such as `9.0`.
    pub compute_capability: Option<String>,
    /// The total memory, in bytes.
    pub total_memory: Option<u64>,
    /// The version of its driver.
    pub driver_version: Option<String>,
    /// Why the GPU failed a health check, before the suite or during it.
    pub fault: Option<String>,
}

#[cfg(test)]
mod tests {
    use crate::model::Suite;

    #[test]
    fn a_suite_written_without_versions_and_gpus_can_be_read() {
        let old =
            r#"{"name": "unit", "status": "passed", "duration": 1, "warnings": [], "tests": []}"#;
        let suite: Suite = serde_json::from_str(old).unwrap();
        assert_eq!((suite.versions, suite.gpus), (Vec::new(), Vec::new()));
    }
}
