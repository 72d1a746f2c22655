//! The stages of a run, in the order that `pipeline/` calls them: [`checkout`], [`select`],
//! [`require`], [`cache`], [`setup`], [`resume`], [`execute`], [`coverage`], [`compare`] and
//! [`upload`].
//!
//! A stage takes settings and returns values. It imports no other stage, and does not know the state
//! of the run, so a subcommand such as `check` or `upload` can call it alone.

pub(crate) mod cache;
pub(crate) mod checkout;
pub(crate) mod compare;
pub(crate) mod coverage;
pub(crate) mod execute;
pub(crate) mod require;
pub(crate) mod resume;
pub(crate) mod select;
pub(crate) mod setup;
pub(crate) mod upload;
