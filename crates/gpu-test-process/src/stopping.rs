//! Asks processes to stop, innermost first.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Process;
use crate::process::signal::set_paused;

/// The part of a grace period that is kept for the callers.
const FOR_CALLERS: Duration = Duration::from_millis(400);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Calls `signal`, waits for the `awaited` processes to end, and then asks their `callers` to stop.
///
/// Each process should get one signal, since a second would cut its clean-up short. So the callers are
/// held still meanwhile: they would pass their own signal on, or start their next command.
pub async fn stop_before_callers(
    signal: impl FnOnce(),
    awaited: &[Process],
    callers: &[Process],
    deadline: Instant,
) {
    for &caller in callers {
        set_paused(caller, true);
    }
    signal();
    wait_for(awaited, if callers.is_empty() { deadline } else { deadline - FOR_CALLERS }).await;
    callers.iter().for_each(Process::ask_to_stop);
    for &caller in callers {
        set_paused(caller, false);
    }
}

/// Returns once all of `processes` have ended, or at the `deadline`.
pub async fn wait_for(processes: &[Process], deadline: Instant) {
    while processes.iter().any(Process::is_running) && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
    }
}
