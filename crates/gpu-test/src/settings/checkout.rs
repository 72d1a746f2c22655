//! The settings of a checkout. They come from flags alone, since the file is not there yet, so the
//! flags' structs hold them.

use gpu_test_checkout::Options;

pub(crate) use crate::cli::{CheckoutFlags as CheckoutSettings, ProjectFlags as ProjectSettings};

impl CheckoutSettings {
    /// Overrides those of the library's defaults that a flag sets.
    pub(crate) fn apply(&self, options: &mut Options) {
        // A workflow's expression gives an empty `--ref` where it has no value.
        let reference = self.reference.as_deref().map(str::trim);
        if let Some(name) = reference.filter(|name| !name.is_empty()) {
            options.reference = Some(name.into());
            options.commit = None;
        }
        options.depth = self.depth.unwrap_or(options.depth);
        options.submodules = self.submodules.unwrap_or(options.submodules);
        options.lfs = self.lfs;
        options.force = self.force;
        let limits = &mut options.limits;
        limits.attempts = self.attempts.unwrap_or(limits.attempts);
        limits.stall = self.stall_limit.unwrap_or(limits.stall);
        limits.deadline = self.attempt_limit.unwrap_or(limits.deadline);
    }
}
