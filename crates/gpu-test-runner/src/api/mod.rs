//! The public types: what the caller passes in, and what a run gives back.

pub(crate) mod coverage;
pub(crate) mod event;
pub(crate) mod gpus;
pub(crate) mod options;
pub(crate) mod selection;
pub(crate) mod shared_gpus;
pub(crate) mod terminal;
