//! Runs a short command for its output.

use std::process::Command;
use std::time::Duration;

use gpu_test_process::Tree;
use tokio::time::timeout;

const MAX_OUTPUT_BYTES: usize = 16 << 20;

/// Runs a short command, and returns its stdout and stderr. Kills whatever it leaves running.
pub(crate) async fn output_of(command: Command, deadline: Duration) -> Result<Vec<u8>, String> {
    let program = command.get_program().display().to_string();
    let mut output = Vec::new();
    let running = Tree::run(command, |bytes| {
        output.extend_from_slice(&bytes[..bytes.len().min(MAX_OUTPUT_BYTES - output.len())]);
    });
    match timeout(deadline, running).await {
        Ok(Ok(_)) => Ok(output),
        Ok(Err(error)) => Err(format!("cannot start {program}: {error}")),
        Err(_) => Err(format!("it did not end within {deadline:?}")),
    }
}
