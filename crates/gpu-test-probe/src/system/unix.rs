//! The driver and shared memory on Linux. macOS has neither, and so finds no GPU.

/// The name that torch loads. `libcuda.so` is for the linker, and is often the toolkit's stub.
pub(crate) const DRIVER: &str = "libcuda.so.1";

/// The size of `/dev/shm`.
pub(crate) fn shared_memory() -> Option<u64> {
    let shm = rustix::fs::statvfs("/dev/shm").ok()?;
    Some(shm.f_blocks.saturating_mul(shm.f_frsize))
}
