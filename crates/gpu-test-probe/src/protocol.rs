//! What a probing child is asked, and what it answers.
//!
//! A child tells each thing as soon as it knows it, so what came before a hang is not lost.

use serde::{Deserialize, Serialize};

use crate::{Fault, Gpu, Health, Usage};

/// List the visible GPUs, without opening any.
pub(crate) const LIST: &str = "list";
/// Describe the first visible GPU, and put it to work.
pub(crate) const CHECK: &str = "check";
/// Tell who holds GPU memory, again and again.
pub(crate) const WATCH: &str = "watch";

/// Starts a line that holds a message. Drivers and `import torch` print lines of their own.
pub(crate) const MARK: &str = "gpu-test-probe ";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Message {
    /// What comes next, to be named if it never ends.
    Doing(String),
    DriverVersion(String),
    CudaVersion(String),
    Note(String),
    /// In a check, a later one replaces an earlier one.
    Gpu(Gpu),
    /// A card that NVML counts, but that neither it nor CUDA can reach.
    Lost(Fault),
    Sample(Vec<Usage>),
    Done(Verdict),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Verdict {
    /// There is no driver to ask.
    NoDriver,
    /// The driver works, and shows this process no GPU.
    NoGpu,
    /// Of the driver after a listing, and of the GPU after a check.
    Health(Health),
}

impl From<Fault> for Verdict {
    fn from(fault: Fault) -> Self {
        Self::Health(Health::Sick(fault))
    }
}

impl Message {
    pub(crate) fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix(MARK.as_bytes())?).ok()
    }
}
