//! The decisions, with no I/O and no clock of their own, so that seeded simulations can drive them.
//!
//! `pytest` starts workers and tells them which tests to run, for a suite or for one call in a
//! script. `script` runs commands, gathers the results of their calls, and watches the sessions that
//! cannot be forked. Both track a session in an `Activity`, explain its end with `blame`, and keep
//! results in a `ResultTable`.

mod activity;
pub(crate) mod blame;
pub(crate) mod collective;
pub(crate) mod order;
pub(crate) mod pytest;
mod quarantine;
mod results;
pub(crate) mod script;
mod sick_gpus;
pub(crate) mod stacks;
mod stop;

use std::time::Duration;

use crate::Summary;
use crate::protocol::{Command, Input};

pub(crate) type CommandOf<C> = Command<<C as Core>::Spec, <C as Core>::Request>;

/// A state machine from inputs to commands. All times count from the start of the suite.
pub(crate) trait Core {
    /// What the driver needs in order to start a worker.
    type Spec;
    /// What a running worker can be asked.
    type Request;
    /// What a running worker reports.
    type Update: Send + 'static;

    fn advance(&mut self, now: Duration, input: Input<Self::Update>) -> Vec<CommandOf<Self>>;

    /// When [`Input::Tick`] is next due.
    fn next_wake(&self) -> Option<Duration>;

    /// The verdict, once the suite is over.
    fn summary(&self) -> Option<Summary>;
}
