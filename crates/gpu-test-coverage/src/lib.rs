//! Combines coverage.py's data files without Python, and has coverage.py report on them.
//!
//! [`Settings`] are the project's own coverage.py configuration. [`Combine`] gives what
//! `coverage combine` gives, but skips a damaged fragment, and deletes none before the result is
//! on disk. A [`Report`] is made by coverage.py itself, so its figures are those that users know.
//!
//! ```
//! use gpu_test_coverage::{Combine, Error, Settings};
//!
//! let project = tempfile::tempdir()?;
//! std::fs::write(project.path().join(".coveragerc"), "[run]\ndata_file = ${NAME-cov}")?;
//! std::fs::write(project.path().join("cov.worker-1"), "left by a worker that was killed")?;
//!
//! let settings = Settings::read(project.path(), None, |_variable| None)?;
//! match Combine::new(settings).run() {
//!     Ok(combined) => println!("combined {} files", combined.fragments),
//!     Err(Error::NoData { skipped, .. }) => assert!(skipped[0].path.ends_with("cov.worker-1")),
//!     Err(other) => return Err(other.into()),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod combine;
mod error;
mod report;
mod settings;

pub use combine::{Combine, Combined, Input};
pub use error::{Error, Problem};
pub use report::{Format, Report, Summary, Touched};
pub use settings::Settings;
