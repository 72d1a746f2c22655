//! Every message that passes between the runner's parts.
//!
//! With Python: a settings file that a process reads as it starts, and then lines of JSON.
//! `_protocol/messages.py` is the other side. Both ship in one binary, so there is no version.
//!
//! Within Rust: the [`Input`]s that a core decides on, and the [`Command`]s that it answers with.

mod attached;
mod call;
mod command;
mod host;
mod input;
mod progress;
mod role;
mod settings;
mod snapshot;
mod worker;

pub(crate) use self::{attached::*, call::*, command::*, host::*, input::*, progress::*};
pub(crate) use self::{role::*, settings::*, snapshot::*, worker::*};

pub(crate) fn encode_line(value: &impl serde::Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
