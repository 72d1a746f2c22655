//! What a probe finds.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The GPUs that a job can see. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Machine {
    /// The GPUs, sick ones included, in the order in which the job's CUDA numbers them.
    pub gpus: Vec<Gpu>,
    /// The version of NVIDIA's driver, such as `550.54.15`.
    pub driver_version: Option<String>,
    /// The newest CUDA that the driver supports, such as `12.4`.
    pub cuda_version: Option<String>,
    /// A fault of the driver, which makes every GPU unusable. If this is set, an empty `gpus` does
    /// not mean that the machine has none.
    pub fault: Option<Fault>,
    /// The variable that selects GPUs. Its value is [`Gpu::visible_as`] entries, joined by commas.
    pub visibility_variable: String,
    /// How many of the GPUs one process can use, if not all. That is so for MIG instances.
    pub most_per_process: Option<usize>,
    /// The size of `/dev/shm`, through which NCCL and data loaders pass tensors.
    pub shared_memory: Option<u64>,
    /// Oddities that are not faults, such as an entry of the visibility variable that names no GPU.
    pub notes: Vec<String>,
    /// The UUID, if it has one, of each GPU that a process with the job's variables was shown.
    #[serde(skip)]
    pub(crate) listed: Vec<Option<String>>,
}

/// A card, or a MIG instance. A field is `None` if the driver did not report it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Gpu {
    /// The position in [`Machine::gpus`], which may differ from the number that `nvidia-smi` shows.
    pub index: usize,
    /// The entry of the visibility variable that selects this GPU: as the user spelled it, or else
    /// the GPU's ordinal.
    pub visible_as: String,
    /// The product's name.
    pub name: Option<String>,
    /// The GPU's unique id. For NVIDIA it starts with `GPU-` or `MIG-`.
    pub uuid: Option<String>,
    /// The CUDA compute capability.
    pub compute_capability: Option<Capability>,
    /// The total memory, in bytes.
    pub total_memory: Option<u64>,
    /// The bytes of memory that were free when the GPU was probed.
    pub free_memory: Option<u64>,
    /// The processes that were using the GPU. A container may hide them.
    pub processes: Vec<Usage>,
    /// Whether this is a MIG instance.
    pub mig: bool,
    /// Whether the GPU allows only one process at a time, and so cannot be shared.
    pub exclusive: bool,
    /// Whether an administrator has closed the GPU to all programs. It then counts as busy.
    pub prohibited: bool,
    /// Whether the GPU works.
    pub health: Health,
}

/// Displays as `GPU 1 (NVIDIA H100, GPU-6f2a01bc)`, which can be found in `nvidia-smi -L`.
impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uuid = self.uuid.as_deref().map(|uuid| uuid.get(..12).unwrap_or(uuid));
        let known: Vec<&str> = self.name.as_deref().into_iter().chain(uuid).collect();
        write!(f, "GPU {}", self.index)?;
        if known.is_empty() { Ok(()) } else { write!(f, " ({})", known.join(", ")) }
    }
}

/// A process that holds GPU memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The process id as the driver reports it. In a container, that may be the id on the host.
    pub pid: u32,
    /// The bytes that the process holds, if the driver reports them.
    pub memory: Option<u64>,
}

/// Whether a GPU works.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Health {
    /// The GPU passed its check.
    #[default]
    Healthy,
    /// The GPU shows no fault, but could not be tested because other processes occupy it.
    #[non_exhaustive]
    Busy {
        /// What prevented the test.
        reason: String,
    },
    /// The GPU has a fault, and must not be used.
    Sick(Fault),
}

impl Health {
    /// The fault, if the GPU is sick.
    pub fn fault(&self) -> Option<&Fault> {
        if let Self::Sick(fault) = self { Some(fault) } else { None }
    }
}

/// What is wrong with a GPU or with the driver. It displays as its reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Fault {
    /// The kind of fault, for programs to match on.
    pub kind: FaultKind,
    /// A description for people.
    pub reason: String,
}

impl Fault {
    pub(crate) fn new(kind: FaultKind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into() }
    }

    /// Advice for whoever maintains the machine.
    pub fn hint(&self) -> &'static str {
        match self.kind {
            FaultKind::StubLibrary => {
                "take the stub's folder off LD_LIBRARY_PATH; it is only for linking"
            }
            FaultKind::DriverMismatch => {
                "reboot after a driver upgrade; in a container, remove the image's own libcuda"
            }
            FaultKind::MissingLibrary => {
                "in a container, add `compute` to NVIDIA_DRIVER_CAPABILITIES; or reinstall the driver"
            }
            FaultKind::FabricManager => {
                "start nvidia-fabricmanager, whose version has to be the driver's"
            }
            FaultKind::Mps => "restart the MPS control daemon, or check CUDA_MPS_PIPE_DIRECTORY",
            FaultKind::Unlicensed => "`nvidia-smi -q` shows the state of this vGPU's licence",
            FaultKind::NotChecked => "raise the limit, or run fewer jobs on this machine",
            _ => "run the job on another machine, and look for `Xid` in this one's `dmesg`",
        }
    }
}

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    /// `libcuda.so.1` is the toolkit's stub.
    StubLibrary,
    /// There are cards, but `libcuda.so.1` cannot be loaded.
    MissingLibrary,
    /// The driver's libraries and its kernel module are of different versions.
    DriverMismatch,
    /// A call did not return in time.
    Hang,
    /// The probing process died, or could not be started.
    Crash,
    /// The machine had no open file or process to spare for the probe. This says nothing of the GPU.
    NotChecked,
    /// Memory errors that ECC could not correct.
    Ecc,
    /// A card has disappeared, as when it falls off the bus.
    Lost,
    /// The driver asks for a reset of the GPU, or for a reboot.
    NeedsReset,
    /// The fabric manager of a machine with `NVSwitch` is not running.
    FabricManager,
    /// The MPS server cannot be reached, or takes no more clients.
    Mps,
    /// A virtual GPU has no licence.
    Unlicensed,
    /// NVML cannot read a field: `nvidia-smi` shows `ERR!`.
    Unreadable,
    /// The kernel ran, and its result is wrong.
    WrongResult,
    /// A call failed in some other way.
    Error,
}

/// A compute capability, such as `8.6`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Capability {
    major: u32,
    minor: u32,
}

impl Capability {
    /// Creates the capability `major.minor`.
    pub fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

/// The error for text that is not a [`Capability`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected a compute capability such as 8.0 or 9")]
#[non_exhaustive]
pub struct CapabilityError;

impl FromStr for Capability {
    type Err = CapabilityError;

    fn from_str(text: &str) -> Result<Self, CapabilityError> {
        let (major, minor) = text.trim().split_once('.').unwrap_or((text.trim(), "0"));
        // Reject `80`, which is how nvcc spells 8.0. As a major version it would exclude every GPU.
        let major = major.parse().ok().filter(|&major| major < 30);
        let parts = major.zip(minor.parse().ok());
        parts.map(|(major, minor)| Self { major, minor }).ok_or(CapabilityError)
    }
}

impl TryFrom<String> for Capability {
    type Error = CapabilityError;

    fn try_from(text: String) -> Result<Self, CapabilityError> {
        text.parse()
    }
}

impl From<Capability> for String {
    fn from(capability: Capability) -> Self {
        capability.to_string()
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
