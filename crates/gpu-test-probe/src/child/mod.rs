//! The probing child: the only code that loads NVIDIA's libraries.

mod cuda;
mod exercise;
mod nvml;
mod start;
mod watch;

use std::io::{self, Write};

use nvml_wrapper::Nvml;

use self::start::{Started, start};
use crate::machine::{Fault, Health};
use crate::protocol::{self, Conclusion, Message};
use crate::system;

/// The child's connection to its parent.
struct Parent<'a> {
    out: &'a mut dyn Write,
    /// The first write error, after which nothing more is sent.
    state: io::Result<()>,
}

impl Parent<'_> {
    fn send(&mut self, message: &Message) {
        if self.state.is_ok() {
            self.state = serde_json::to_string(message).map_err(io::Error::from).and_then(|json| {
                // The first line break ends whatever the driver may have printed.
                self.out.write_all(format!("\n{}{json}\n", protocol::MARK).as_bytes())?;
                self.out.flush()
            });
        }
    }

    fn begin_step(&mut self, step: &str) {
        self.send(&Message::Doing(step.into()));
    }

    fn note(&mut self, note: impl Into<String>) {
        self.send(&Message::Note(note.into()));
    }
}

/// Runs the `task` that a [`Prober`](crate::Prober) passed to its child. `out` must be stdout.
///
/// This loads the driver, and may hang. Exit as soon as it returns, since only that frees the GPU.
pub fn serve(task: &str, mut out: impl Write) -> io::Result<()> {
    let mut parent = Parent { out: &mut out, state: Ok(()) };
    let conclusion = match task {
        protocol::LIST => list(&mut parent),
        protocol::CHECK => check(&mut parent),
        protocol::WATCH => Ok(watch::run(&mut parent)),
        _ => return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("no task `{task}`"))),
    };
    parent.send(&Message::Done(conclusion.unwrap_or_else(|early| early)));
    parent.state
}

fn list(parent: &mut Parent<'_>) -> Result<Conclusion, Conclusion> {
    let Started { driver, count, nvml } = start(parent)?;
    parent.begin_step("listing the GPUs");
    for ordinal in 0..count {
        // List a GPU even if it cannot be described. Its own check will report the fault.
        parent.send(&Message::Gpu(driver.describe(ordinal).unwrap_or_default()));
    }
    // CUDA leaves out a card that has fallen off the bus.
    let counts_more =
        |nvml: &&Nvml| nvml.device_count().is_ok_and(|all| all > count.unsigned_abs());
    if let Some(nvml) = nvml.as_deref().filter(|_| start::sees_all()).filter(counts_more) {
        for fault in nvml::lost(nvml) {
            parent.send(&Message::Lost(fault));
        }
    }
    Ok(Conclusion::Health(Health::Healthy))
}

fn check(parent: &mut Parent<'_>) -> Result<Conclusion, Conclusion> {
    let Started { driver, nvml, .. } = start(parent)?;
    parent.begin_step("reading its state");
    let mut gpu = driver.describe(0).map_err(|error| Fault::from(&error))?;
    // Read NVML before creating a context, so that the probe's own memory does not count.
    let record = nvml.as_ref().map_or(Ok(()), |nvml| nvml::examine(nvml, &mut gpu, parent));
    // NVML has no figure for memory that a GPU shares with the system, and CUDA's leaves out the cache.
    if driver.is_integrated(0) {
        gpu.free_memory = system::available_memory().min(gpu.total_memory);
    }
    parent.send(&Message::Gpu(gpu.clone()));
    record?;
    Ok(Conclusion::Health(exercise::run(&driver, gpu, parent)))
}
