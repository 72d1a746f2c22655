//! Checks a Python environment: versions, imports, symbols, and the GPUs that its torch sees.
//!
//! One process answers everything. If an import crashes or hangs, another answers the rest.
//!
//! ```
//! use std::process::Command;
//! use gpu_test_probe::packages::Requirements;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), gpu_test_probe::packages::Error> {
//! let mut required = Requirements::default();
//! required.versions.push(("python".into(), "3".into()));
//! required.symbols.push(("math".into(), "no_such_name".into()));
//!
//! let findings = required.check(|| Command::new("python3")).await?;
//! assert_eq!(findings.unmet.len(), 1);
//! assert!(findings.unmet[0].starts_with("`math` lacks `no_such_name`"));
//! # Ok(())
//! # }
//! ```

mod findings;
mod installed;
mod query;
mod requirements;

use std::process::Command;

pub use self::findings::{Findings, Version};
#[doc(hidden)]
pub use self::installed::Installed;
pub use self::query::Error;
pub use self::requirements::{Preset, Requirements};

impl Requirements {
    /// Checks the requirements in an interpreter. `python` makes its command, which should have the
    /// tests' variables and working directory. Modules are found as under `python -m`.
    ///
    /// Dropping the future kills the process.
    pub async fn check(&self, python: impl Fn() -> Command) -> Result<Findings, Error> {
        let questions = self.questions();
        let replies = query::ask(&questions, python, self.timeout).await?;
        Ok(Findings::of(self, &questions, &replies))
    }
}
