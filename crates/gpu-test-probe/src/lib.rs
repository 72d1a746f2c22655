#![doc = include_str!("../README.md")]

mod child;
mod hardware;
mod machine;
pub mod packages;
mod prober;
mod protocol;
mod run_child;
#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
mod system;
mod torch;
mod visibility;
mod watch;
mod xid;

pub use child::serve;
pub use hardware::{Hardware, Obstacle, Shortfall};
pub use machine::{Capability, CapabilityError, Fault, FaultKind, Gpu, Health, Machine, Usage};
pub use prober::Prober;
#[doc(hidden)]
pub use torch::hints_at_another_vendor;
pub use watch::Watch;
