//! The messages to and from the snapshot: a Python process that preloads libraries and forks.

#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has a snapshot"))]

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// An import that a worker has begun, which the snapshot may repeat for the workers to come.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct PreloadHint {
    module: String,
    file: PathBuf,
    /// The variables that the worker has changed since it started. `None` stands for a removed one.
    env: BTreeMap<String, Option<String>>,
    /// The variables that only one file or test has changed, and that other workers may not see.
    local_env: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SnapshotRequest {
    /// Import a library.
    Preload(PreloadHint),
    /// Fork a worker. The descriptors of its keeper's socket and of its output come attached.
    Fork { settings_file: PathBuf },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SnapshotMessage {
    /// What was preloaded, or why something was not.
    Note { text: String },
}
