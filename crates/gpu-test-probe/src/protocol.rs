//! The tasks that a probing child is given, and the messages that it sends back.
//!
//! A child sends each fact as soon as it has it, so that a later hang does not lose it.

use serde::{Deserialize, Serialize};

use crate::machine::{Fault, Gpu, Health, Usage};

/// List the visible GPUs, without opening any.
pub(crate) const LIST: &str = "list";
/// Describe the first visible GPU, and run a test kernel on it.
pub(crate) const CHECK: &str = "check";
/// Report which processes hold GPU memory, repeatedly, and each Xid error.
pub(crate) const WATCH: &str = "watch";

/// Starts a line that holds a message. Drivers and `import torch` print lines of their own.
pub(crate) const MARK: &str = "gpu-test-probe ";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Message {
    /// The step that starts now, which the parent names if the child hangs or crashes.
    Doing(String),
    DriverVersion(String),
    CudaVersion(String),
    Note(String),
    /// A GPU's description. During a check, a later one replaces an earlier one.
    Gpu(Gpu),
    /// A card that NVML counts, but that neither it nor CUDA can reach.
    Lost(Fault),
    /// Each process on each GPU, with the GPU's UUID.
    Sample(Vec<(String, Usage)>),
    Xid {
        uuid: String,
        code: u64,
    },
    Done(Conclusion),
}

/// The child's last message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Conclusion {
    /// There is no driver to ask.
    NoDriver,
    /// The driver works, and shows this process no GPU.
    NoGpu,
    /// The driver's health after a listing, or the GPU's after a check.
    Health(Health),
}

impl From<Fault> for Conclusion {
    fn from(fault: Fault) -> Self {
        Self::Health(Health::Sick(fault))
    }
}

impl Message {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix(MARK.as_bytes())?).ok()
    }
}
