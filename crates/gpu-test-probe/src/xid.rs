//! What an Xid error says about its GPU, by the first actions in NVIDIA's Xid catalog.

use crate::machine::{Fault, FaultKind};

/// An error that the driver has reported for a GPU. It does not name a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Xid(pub(crate) u64);

impl Xid {
    /// The fault, if the GPU cannot be used until it is reset.
    pub(crate) fn fault(self) -> Option<Fault> {
        let (kind, what) = match self.0 {
            62 => (FaultKind::NeedsReset, "its firmware has halted"),
            64 => (FaultKind::Ecc, "a memory row could not be replaced"),
            79 => (FaultKind::Lost, "it has fallen off the bus"),
            95 | 140 => (FaultKind::Ecc, "an ECC error could not be contained"),
            119 | 120 => (FaultKind::NeedsReset, "its firmware does not answer"),
            143 => (FaultKind::NeedsReset, "it has failed to start"),
            _ => return None,
        };
        Some(Fault::new(kind, format!("Xid {}: {what}", self.0)))
    }

    /// A description, if the hardware has ended a process's work but the GPU may be well again. All
    /// other codes are a program's own fault, follow from another, or are only notes.
    pub(crate) fn hardware_error(self) -> Option<String> {
        let what = match self.0 {
            48 => "a double-bit ECC error",
            74 | 144 | 149 => "an NVLink error",
            94 => "a contained memory error",
            _ => return None,
        };
        Some(format!("{what} (Xid {})", self.0))
    }
}
