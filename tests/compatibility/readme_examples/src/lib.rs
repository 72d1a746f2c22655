//! Runs each release's README examples as doctests. A release that adds an example adds a file.
//!
#![doc = include_str!("0.1.0.md")]
