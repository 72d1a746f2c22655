//! The variables that keep a worker to its lease.

use std::collections::BTreeMap;

use crate::Options;

/// The part of a GPU's memory that JAX takes at its first operation, in percent.
const JAX_DEFAULT_PERCENT: usize = 75;
/// Every version reads this name. Newer ones refuse to start if the next one is set as well.
const JAX_FRACTION: &str = "XLA_PYTHON_CLIENT_MEM_FRACTION";
const JAX_MEMORY_VARIABLES: [&str; 4] = [
    JAX_FRACTION,
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
];

/// For a worker that sees the GPUs `ids`, whose memory `sharers` workers divide.
pub(super) fn of(options: &Options, ids: &[String], sharers: usize) -> BTreeMap<String, String> {
    let machine = &options.gpus;
    let mut variables = BTreeMap::new();
    if ids != machine.ids || machine.slots().is_some() {
        variables.extend(machine.selecting(ids));
    }
    if sharers > 1 && !JAX_MEMORY_VARIABLES.iter().any(|name| options.has_variable(name)) {
        let thousandths = (10 * JAX_DEFAULT_PERCENT / sharers).max(1);
        variables.insert(JAX_FRACTION.into(), format!("0.{thousandths:03}"));
    }
    variables
}
