//! The driver and shared memory on Windows.

pub(crate) const DRIVER: &str = "nvcuda.dll";

/// Always `None`: on Windows shared memory comes from the paging file, and has no limit of its own.
pub(crate) fn shared_memory() -> Option<u64> {
    None
}

/// Always `None`, which leaves the figure to CUDA.
pub(crate) fn available_memory() -> Option<u64> {
    None
}
