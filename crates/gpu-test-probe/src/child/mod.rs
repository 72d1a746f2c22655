//! The probing child: the only code that loads NVIDIA's libraries.

mod cuda;
mod exercise;
mod nvml;
mod start;

use std::io::{self, Write};
use std::time::Duration;

use nvml_wrapper::Nvml;

use self::start::{Started, start};
use crate::protocol::{self, Message, Verdict};
use crate::{Fault, FaultKind, Health};

const SAMPLE_EVERY: Duration = Duration::from_millis(500);

/// Does the `task` that a [`Prober`](crate::Prober) passed to its child. `out` must be stdout.
///
/// This loads the driver and may never return. Exit once it does: that is what frees the GPU.
pub fn serve(task: &str, mut out: impl Write) -> io::Result<()> {
    let mut parent = Parent { out: &mut out, state: Ok(()) };
    let verdict = match task {
        protocol::LIST => list(&mut parent),
        protocol::CHECK => check(&mut parent),
        protocol::WATCH => Ok(watch(&mut parent)),
        _ => return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("no task `{task}`"))),
    };
    parent.tell(&Message::Done(verdict.unwrap_or_else(|early| early)));
    parent.state
}

struct Parent<'a> {
    out: &'a mut dyn Write,
    state: io::Result<()>,
}

impl Parent<'_> {
    fn tell(&mut self, message: &Message) {
        if self.state.is_ok() {
            self.state = serde_json::to_string(message).map_err(io::Error::from).and_then(|json| {
                // The first line break ends whatever the driver may have printed.
                self.out.write_all(format!("\n{}{json}\n", protocol::MARK).as_bytes())?;
                self.out.flush()
            });
        }
    }

    fn doing(&mut self, step: &str) {
        self.tell(&Message::Doing(step.into()));
    }

    fn note(&mut self, note: impl Into<String>) {
        self.tell(&Message::Note(note.into()));
    }
}

fn list(parent: &mut Parent<'_>) -> Result<Verdict, Verdict> {
    let Started { driver, count, nvml } = start(parent)?;
    parent.doing("listing the GPUs");
    for ordinal in 0..count {
        // One that cannot be described keeps its place, and its own check says what is wrong.
        parent.tell(&Message::Gpu(driver.describe(ordinal).unwrap_or_default()));
    }
    // CUDA leaves out a card that has fallen off the bus.
    let counts_more =
        |nvml: &&Nvml| nvml.device_count().is_ok_and(|all| all > count.unsigned_abs());
    if let Some(nvml) = nvml.as_deref().filter(|_| start::sees_all()).filter(counts_more) {
        for fault in nvml::lost(nvml) {
            parent.tell(&Message::Lost(fault));
        }
    }
    Ok(Verdict::Health(Health::Healthy))
}

fn check(parent: &mut Parent<'_>) -> Result<Verdict, Verdict> {
    let Started { driver, nvml, .. } = start(parent)?;
    parent.doing("reading its state");
    let mut gpu = driver.describe(0).map_err(|error| fault(&error))?;
    // Before there is a context, so that the probe's own memory does not count.
    let record = nvml.as_ref().map_or(Ok(()), |nvml| nvml::examine(nvml, &mut gpu));
    parent.tell(&Message::Gpu(gpu.clone()));
    record?;
    Ok(Verdict::Health(exercise::run(&driver, gpu, parent)))
}

fn watch(parent: &mut Parent<'_>) -> Verdict {
    let Ok(nvml) = Nvml::init() else { return Verdict::NoDriver };
    while parent.state.is_ok() {
        parent.tell(&Message::Sample(nvml::sample(&nvml)));
        std::thread::sleep(SAMPLE_EVERY);
    }
    Verdict::Health(Health::Healthy)
}

fn fault(error: &cuda::Error) -> Fault {
    let kind = match error.code {
        cuda::ECC_UNCORRECTABLE => FaultKind::Ecc,
        _ => FaultKind::Error,
    };
    Fault::new(kind, error.to_string())
}
