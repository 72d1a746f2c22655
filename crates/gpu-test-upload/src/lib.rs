#![doc = include_str!("../README.md")]

mod actions;
pub mod artifact;
pub mod cache;
pub mod codecov;
mod error;
mod files;
pub mod flagcicd;
mod request;
mod service;

pub use error::Error;
pub use files::Folders;
pub use service::{Address, Secret, ServiceError};
