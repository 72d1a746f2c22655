//! The lowest layer: errors and exit codes, the parsers of values, and what differs between
//! operating systems. It imports no other module of the binary.

pub(crate) mod background;
pub(crate) mod differences;
pub(crate) mod digest;
pub(crate) mod error;
#[cfg_attr(unix, path = "os/unix.rs")]
#[cfg_attr(windows, path = "os/windows.rs")]
pub(crate) mod os;
pub(crate) mod paths;
pub(crate) mod requirement_values;
pub(crate) mod text_file;
pub(crate) mod values;
pub(crate) mod words;

/// The hidden subcommand with which gpu-test starts itself to load the GPU driver. A driver that
/// hangs or crashes then takes only that child with it.
pub(crate) const PROBE_CHILD: &str = "probe-child";
