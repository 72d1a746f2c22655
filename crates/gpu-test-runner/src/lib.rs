#![doc = include_str!("../README.md")]

mod api;
mod core;
mod driver;
mod estimates;
mod gpu;
mod junit;
mod ledger;
mod os;
mod protocol;
mod session;
mod shard;

pub use api::coverage::{Coverage, Measured, PytestCov};
pub use api::event::{Event, Summary};
pub use api::gpus::{Gpus, Monitor, Share};
pub use api::options::{Isolation, Options, Work};
#[doc(hidden)]
pub use api::selection::Selection;
#[doc(hidden)]
pub use api::shared_gpus::{Reservation, SharedGpus};
#[doc(hidden)]
pub use api::terminal::Terminal;
#[doc(hidden)]
pub use driver::run_plain_pytest;
#[doc(hidden)]
pub use driver::trials::Trials;
pub use driver::{Error, run};
pub use shard::Shard;
