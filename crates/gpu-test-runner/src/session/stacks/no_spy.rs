//! Stands in for `spy.rs` on other systems, where Python is made to print its own stacks.
//!
//! macOS lets only root read another process. On Windows py-spy loads symbols with `dbghelp`, which
//! is not thread-safe, and whose crash would be the runner's.

use gpu_test_process::Process;

pub(super) fn threads_of(_: Process) -> Result<String, String> {
    Err("that is done only on Linux".into())
}
