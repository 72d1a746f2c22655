//! The driver and shared memory on Linux. macOS has neither, and so finds no GPU.

/// The name that torch loads. `libcuda.so` is for the linker, and is often the toolkit's stub.
pub(crate) const DRIVER: &str = "libcuda.so.1";

/// The size of `/dev/shm`.
pub(crate) fn shared_memory() -> Option<u64> {
    let shm = rustix::fs::statvfs("/dev/shm").ok()?;
    Some(shm.f_blocks.saturating_mul(shm.f_frsize))
}

/// The bytes of the system's memory that a new program could have.
pub(crate) fn available_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}
