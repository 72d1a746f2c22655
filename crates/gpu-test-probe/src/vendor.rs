//! Tells a caller whether a probe without the job's Python can be trusted.

/// Whether a [`Prober`](crate::Prober) would ask torch for GPUs, given which variables are set,
/// although no other vendor is named. If so, finding none without a Python proves nothing.
pub fn hints_at_another_vendor(is_set: impl Fn(&str) -> bool) -> bool {
    crate::torch::other_vendor_is_evident(is_set)
}
