//! What the subcommands other than `run` share: signals, the console and the exit code.

use crate::cancel::Cancel;
use crate::console::Console;
use crate::failure::{Failure, Fault};

/// Returns the exit code. A signal drops `work`, and with it the processes that it started.
pub(crate) async fn run(work: impl AsyncFnOnce(&mut Console) -> Result<(), Failure>) -> u8 {
    let mut console = Console::beside_data();
    let outcome = match Cancel::listen() {
        Ok(cancel) => {
            let Some(outcome) = cancel.unless_cancelled(work(&mut console)).await else {
                console.error(&cancel.reason().unwrap_or_default(), None);
                return cancel.exit_code().unwrap_or_default();
            };
            outcome
        }
        Err(error) => Err(Failure::of(Fault::Infrastructure, error)),
    };
    console.end_step();
    let Err(failure) = outcome else { return 0 };
    console.error(&failure.reason, failure.hint.as_deref());
    failure.fault as u8
}
