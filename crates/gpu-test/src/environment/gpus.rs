//! Finds the GPUs that an environment can see, probing once for all suites that would see the same.

use std::ffi::OsStr;

use gpu_test_env::Environment;
use gpu_test_probe::{FaultKind, Gpu, Hardware, Health, Machine, Prober, hints_at_another_vendor};

use super::memo::Memo;
use crate::base::error::{Failure, Fault, Result};
use crate::base::{PROBE_CHILD, os};
use crate::settings::{HealthCheck, Interpreter, ProbeSettings};

/// The prefixes of the variables that the dynamic loader and the drivers read.
const DRIVER_PREFIXES: [&str; 8] =
    ["CUDA_", "HIP_", "HSA_", "LD_", "MACA_", "NVIDIA_", "ROCR_", "GPU_DEVICE_"];
/// These have such a prefix, but only compilers read them.
const TOOLKIT_VARIABLES: [&str; 2] = ["CUDA_HOME", "CUDA_PATH"];

#[derive(Clone)]
pub(crate) struct Gpus {
    pub(crate) machine: Machine,
    /// Probes again, with the same variables.
    pub(crate) prober: Prober,
    /// Whether no GPU was found, but set-up may still install a torch that finds another vendor's.
    pub(crate) awaits_torch: bool,
    /// Whether `health-check: false` says to take them for healthy, whatever is found.
    pub(crate) are_trusted: bool,
    pub(super) key: ProbeKey,
}

impl Gpus {
    pub(crate) fn are_found_by_torch(&self) -> bool {
        self.key.python.is_some()
    }

    /// The GPUs that a suite's tests are to see. Sick ones are among them, so that a test which needs
    /// them is not skipped as it would be on a smaller machine.
    pub(crate) fn meeting(&self, required: &Hardware) -> Vec<Gpu> {
        let is_wanted = |gpu: &&Gpu| {
            required.count() == 0 || required.admits(gpu) || gpu.health.fault().is_some()
        };
        self.machine.gpus.iter().filter(is_wanted).cloned().collect()
    }
}

/// The name by which all suites and jobs know a card, though their numbers for it may differ.
pub(crate) fn card_name(gpu: &Gpu) -> String {
    gpu.uuid.clone().unwrap_or_else(|| gpu.visible_as.clone())
}

/// A prober that runs with `variables`. To find other vendors' GPUs it also needs [`Prober::python`].
pub(crate) fn prober(variables: &Environment) -> Prober {
    Prober::new(os::own_program(), [PROBE_CHILD], variables.iter())
}

/// Everything that the result of a probe depends on.
#[derive(Clone, PartialEq)]
pub(super) struct ProbeKey {
    variables: Environment,
    settings: ProbeSettings,
    pub(super) python: Option<Interpreter>,
}

pub(super) type GpuProbes = Memo<ProbeKey, Machine>;

/// `python` is the suite's interpreter, or `None` while that is not known.
pub(super) async fn find(
    variables: &Environment,
    settings: ProbeSettings,
    python: Option<Interpreter>,
    known: &GpuProbes,
) -> Result<Gpus> {
    let own_variable = settings.visibility_variable.as_deref();
    let are_trusted = settings.health_check == HealthCheck::Off;
    let needs_torch =
        own_variable.is_some() || hints_at_another_vendor(|name| variables.get(name).is_some());
    let python = python.filter(|_| needs_torch);
    let mut prober = prober(variables);
    if let Some(name) = own_variable {
        prober = prober.visibility_variable(name);
    }
    if let HealthCheck::Within(time) = settings.health_check {
        prober = prober.deadline(time);
    }
    if let Some(python) = &python {
        prober = prober.python(&python.program, &python.args);
    }

    let affects_probe = |(name, _): &(&OsStr, &OsStr)| {
        let name = &*name.to_string_lossy();
        let has_prefix = DRIVER_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        (has_prefix && !TOOLKIT_VARIABLES.contains(&name))
            || own_variable == Some(name)
            || (python.is_some() && name == "PYTHONPATH")
    };
    let variables = variables.iter().filter(affects_probe).collect();
    let key = ProbeKey { variables, settings, python };
    let mut machine =
        known.get(key.clone(), async |_| checked(Box::pin(prober.probe()).await)).await?;
    if are_trusted {
        machine.fault = None;
        // No test can use a card that CUDA does not list.
        machine.gpus.retain(|gpu| {
            gpu.uuid.is_some() || gpu.health.fault().is_none_or(|it| it.kind != FaultKind::Lost)
        });
        for gpu in machine.gpus.iter_mut().filter(|gpu| gpu.health.fault().is_some()) {
            gpu.health = Health::Healthy;
        }
    }
    let awaits_torch = needs_torch && machine.gpus.is_empty() && machine.fault.is_none();
    Ok(Gpus { machine, prober, awaits_torch, are_trusted, key })
}

/// Fails if a probe could not be started, so that no GPU is called sick for that.
fn checked(machine: Machine) -> Result<Machine> {
    let mut faults =
        machine.fault.iter().chain(machine.gpus.iter().filter_map(|gpu| gpu.health.fault()));
    match faults.find(|fault| fault.kind == FaultKind::NotChecked) {
        Some(fault) => {
            Err(Failure::new(Fault::Infrastructure, fault.to_string()).with_hint(fault.hint()))
        }
        None => Ok(machine),
    }
}
