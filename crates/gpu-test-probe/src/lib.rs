//! Finds out which GPUs a machine has, whether they work, and whether they meet a requirement.
//!
//! A sick driver hangs or crashes whoever calls it, so a [`Prober`] never loads one. It starts
//! children with a deadline: any program that calls [`serve`], most simply your own.
//!
//! ```
//! use gpu_test_probe::{Hardware, Prober};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! if let [_, first, task] = &std::env::args().collect::<Vec<_>>()[..]
//!     && first == "probe-child"
//! {
//!     return gpu_test_probe::serve(task, std::io::stdout());
//! }
//!
//! let prober = Prober::new(std::env::current_exe()?, ["probe-child"], std::env::vars_os());
//! let machine = prober.probe().await;
//!
//! let mut needs = Hardware::default();
//! needs.gpus = Some(machine.gpus.len() + 1);
//! assert!(needs.shortfalls(&machine)[0].summary.starts_with("needs"));
//! # Ok(())
//! # }
//! ```

mod child;
mod hardware;
mod inquiry;
mod machine;
pub mod packages;
mod prober;
mod protocol;
mod torch;
mod visibility;
mod watch;

pub use child::serve;
pub use hardware::{Hardware, Obstacle, Shortfall};
pub use machine::{Capability, CapabilityError, Fault, FaultKind, Gpu, Health, Machine, Usage};
pub use prober::Prober;
pub use torch::hints_at_another_vendor;
pub use watch::Watch;
