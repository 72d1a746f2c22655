//! What the runner and its Python package say to each other: a settings file that a process reads
//! as it starts, and then lines of JSON. `_protocol/messages.py` is the other side.
//!
//! Both sides ship in one binary, so the protocol needs no version.

pub(crate) mod attached;
pub(crate) mod progress;
pub(crate) mod settings;
pub(crate) mod snapshot;
pub(crate) mod worker;

use serde::Serialize;

pub(crate) fn encode_line(value: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}
