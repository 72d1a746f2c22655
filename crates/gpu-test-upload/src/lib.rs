//! Stores what a CI job made: in GitHub's artifacts and caches, at Codecov, at FlagCICD.
//!
//! Archives are streamed, so memory does not grow with their size. Every request has a limit in
//! time and in attempts. No error holds a token or a signed URL.
//!
//! ```
//! use gpu_test_upload::artifact::{Artifacts, Upload};
//! use gpu_test_upload::{Error, Folders};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
//! # let variable = |_: &str| None;
//! let upload = Upload::new("logs", ["logs", "!**/*.tmp"], &Folders::new(".", None))?;
//! match Artifacts::detect(variable) {
//!     Ok(service) => println!("{} files", service.upload(&upload).await?.files),
//!     Err(Error::Unavailable(reason)) => println!("no artifact: {reason}"),
//!     Err(error) => return Err(error),
//! }
//! # Ok(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod actions;
pub mod artifact;
pub mod cache;
pub mod codecov;
mod error;
mod files;
pub mod flagcicd;
mod service;

pub use error::Error;
pub use files::Folders;
pub use service::{Address, Secret, ServiceError};
