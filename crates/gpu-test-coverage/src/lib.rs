#![doc = include_str!("../README.md")]

mod combine;
mod error;
mod paths;
mod report;
mod settings;

pub use combine::{Combine, Combined, Input};
pub use error::{Error, Problem};
pub use report::{Format, Report, Summary, Touched};
pub use settings::Settings;
