//! `gpu-test probe`.

use gpu_test_env::Environment;
use gpu_test_probe::{Gpu, Health, Machine};

use crate::base::error::{Fault, Result};
use crate::base::words;
use crate::cli::ProbeArgs;
use crate::context::Context;
use crate::environment;
use crate::settings::Interpreter;
use crate::stages::require::check_health;

/// The hidden subcommand that a probe starts to load the driver. Returns the exit code.
pub(super) fn child(task: &str) -> u8 {
    gpu_test_probe::serve(task, std::io::stdout()).map_or(Fault::Usage.exit_code(), |()| 0)
}

pub(super) async fn main(args: ProbeArgs, Context { console, .. }: &Context) -> Result<()> {
    let variables = Environment::inherited();
    let mut prober = environment::prober(&variables).visibility_variable(args.visibility_variable);
    if let Some(deadline) = args.deadline {
        prober = prober.deadline(deadline);
    }
    match Interpreter::from_flag(args.python.as_deref(), &variables) {
        Ok(python) => prober = prober.python(python.program, python.args),
        Err(failure) if args.python.is_some() => return Err(failure),
        // NVIDIA's GPUs are found without a Python.
        Err(_) => {}
    }

    let machine = prober.probe().await;
    if args.json {
        console.json(&machine);
    } else {
        console.data(&describe(&machine));
    }
    for note in &machine.notes {
        console.notice(&format!("note: {note}"));
    }
    check_health(&machine, true)
}

fn describe(machine: &Machine) -> String {
    let count = match machine.gpus.len() {
        0 if machine.fault.is_some() => "No usable GPU".to_owned(),
        0 => "No GPU".to_owned(),
        count => words::count(count, "GPU"),
    };
    let facts = [
        Some(count),
        machine.driver_version.as_ref().map(|version| format!("driver {version}")),
        machine.cuda_version.as_ref().map(|version| format!("CUDA {version}")),
        machine.shared_memory.map(|bytes| format!("/dev/shm {}", size(bytes))),
    ];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    if machine.gpus.is_empty() {
        return facts;
    }
    let heading = ["GPU", "name", "UUID", "capability", "free", "total", "health", "used by"];
    let mut rows = vec![heading.map(String::from).into()];
    rows.extend(machine.gpus.iter().map(row));
    format!("{facts}\n{}", words::table(&rows))
}

fn row(gpu: &Gpu) -> Vec<String> {
    let known = |value: Option<String>| value.unwrap_or_else(|| "?".into());
    let users = gpu.processes.iter().map(|process| match process.memory {
        Some(bytes) => format!("pid {} ({})", process.pid, size(bytes)),
        None => format!("pid {}", process.pid),
    });
    let health = match gpu.health {
        Health::Healthy => "healthy",
        Health::Busy { .. } => "busy",
        _ => "sick",
    };
    vec![
        gpu.index.to_string(),
        known(gpu.name.clone()),
        known(gpu.uuid.clone()),
        known(gpu.compute_capability.map(String::from)),
        known(gpu.free_memory.map(size)),
        known(gpu.total_memory.map(size)),
        health.to_owned(),
        users.collect::<Vec<_>>().join(", "),
    ]
}

fn size(bytes: u64) -> String {
    match u32::try_from(bytes >> 20).unwrap_or(u32::MAX) {
        mib @ ..1024 => format!("{mib} MiB"),
        mib => format!("{:.1} GiB", f64::from(mib) / 1024.0),
    }
}
