//! Builds an environment as a value: from JSON, path lists, conda, a virtual environment and the
//! exports of set-up steps. The calling process's own environment is never changed.
//!
//! ```
//! use gpu_test_env::{Environment, from_json};
//!
//! let mut environment = Environment::inherited();
//! for (name, value) in from_json(r#"{"TORCH": 1.10, "FLAGS": "-O2 $(not run)"}"#)? {
//!     environment.set(name, value);
//! }
//! environment.prepend("PYTHONPATH", [environment.expand("/opt/torch-$TORCH")?]);
//!
//! let shell = environment.command("sh").args(["-c", r#"echo "$FLAGS $PYTHONPATH""#]).output()?;
//! assert!(shell.stdout.starts_with(b"-O2 $(not run) /opt/torch-1.10"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod conda;
mod environment;
mod error;
mod expand;
mod exports;
mod json;
mod lines;
mod python;
mod sourcing;
mod step;
mod variable;

pub use conda::Conda;
pub use environment::Environment;
pub use error::Error;
pub use expand::expand;
pub use exports::Exports;
pub use json::from_json;
pub use python::{activate_venv, site_packages};
pub use step::{Background, Step};
pub use variable::check_variable;
