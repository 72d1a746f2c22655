//! Reads from NVML what CUDA does not report: the processes on a card, and its recorded faults.
//!
//! NVML numbers cards in its own way and ignores `CUDA_VISIBLE_DEVICES`, so they are found by UUID.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper::{Device, Nvml};

use super::Parent;
use crate::machine::{Capability, Fault, FaultKind, Gpu, Usage};

/// The recovery action of a GPU that needs none.
const NO_ACTION: u64 = 0;

/// Fills in the GPU's free memory and processes, and returns an error if NVML shows a fault.
pub(super) fn examine(nvml: &Nvml, gpu: &mut Gpu, parent: &mut Parent<'_>) -> Result<(), Fault> {
    let Some(uuid) = gpu.uuid.clone() else { return Ok(()) };
    let Some(device) = field("handle", find(nvml, &uuid))? else { return Ok(()) };
    gpu.processes = processes(&device);
    if let Some(memory) = field("memory", device.memory_info())? {
        // Only the free memory comes from NVML. The total stays CUDA's, which like torch's leaves
        // out what the driver reserves.
        gpu.free_memory = Some(memory.free);
    }
    let whole = if gpu.mig { device.mig_parent_device().ok() } else { None };
    let card = whole.as_ref().unwrap_or(&device);
    let sensors = || {
        field("temperature", card.temperature(TemperatureSensor::Gpu))?;
        field("power draw", card.power_usage())
    };
    // A sensor can fail for a moment on a card that works.
    match sensors().or_else(|_| sensors()) {
        Err(fault) if fault.kind == FaultKind::Unreadable => {
            parent.note(format!("{uuid}: {fault}"));
        }
        reading => drop(reading?),
    }

    // Use the volatile count: a reset clears it, and also repairs the card.
    let errors = card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    let errors = field("ECC count", errors)?.filter(|&count| count > 0).map(|count| {
        let plural = if count == 1 { "" } else { "s" };
        format!("{count} uncorrectable ECC error{plural} since it was last reset")
    });
    // From Ampere on, an error is contained: it ends the work that met it, and harms no later work.
    let contains_errors = gpu.compute_capability >= Some(Capability::new(8, 0));
    match (recovery_action(card), errors) {
        (None, Some(errors)) if !contains_errors => return Err(Fault::new(FaultKind::Ecc, errors)),
        (None | Some(NO_ACTION), Some(errors)) => parent.note(format!("{uuid} has had {errors}")),
        (None | Some(NO_ACTION), None) => {}
        (Some(_), Some(errors)) => return Err(Fault::new(FaultKind::Ecc, errors)),
        (Some(action), None) => {
            let remedy = match action {
                1 | 4 => "a reset",
                2 => "a reboot of the machine",
                _ => "an end to its traffic with other GPUs",
            };
            return Err(Fault::new(FaultKind::NeedsReset, format!("the driver asks for {remedy}")));
        }
    }
    if field("retired pages", card.are_pages_pending_retired())? == Some(true) {
        let reason = "pages with ECC errors are in use until it is reset";
        return Err(Fault::new(FaultKind::Ecc, reason));
    }
    if row_remapping_failed(nvml, card) {
        let reason = "memory rows with ECC errors could not be replaced";
        return Err(Fault::new(FaultKind::Ecc, reason));
    }
    Ok(())
}

/// NVML's own search visits every card, and may fail if any other has fallen off the bus.
fn find<'a>(nvml: &'a Nvml, uuid: &str) -> Result<Device<'a>, NvmlError> {
    nvml.device_by_uuid(uuid).or_else(|error| {
        let is_it = |device: &Device<'_>| device.uuid().is_ok_and(|own| own == uuid);
        cards_and_instances(nvml).into_iter().find(is_it).ok_or(error)
    })
}

/// What the driver says has to be done for the card. Older drivers do not say.
fn recovery_action(card: &Device<'_>) -> Option<u64> {
    let mut fields = card.field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)]).ok()?;
    match fields.pop()?.ok()?.value.ok()? {
        SampleValue::U32(action) => Some(action.into()),
        SampleValue::U64(action) => Some(action),
        _ => None,
    }
}

/// Tells a card from the others, with no call to the driver.
#[allow(unsafe_code)]
pub(super) fn handle(card: &Device<'_>) -> usize {
    // SAFETY: the pointer is only compared.
    unsafe { card.handle() }.addr()
}

/// Returns a fault for each card that NVML counts but cannot reach.
pub(super) fn lost(nvml: &Nvml) -> Vec<Fault> {
    let reach = |index| {
        let fault =
            field("handle", nvml.device_by_index(index).and_then(|card| card.uuid())).err()?;
        let reason = format!("CUDA does not show nvidia-smi's GPU {index}: {fault}");
        Some(Fault::new(FaultKind::Lost, reason))
    };
    (0..nvml.device_count().unwrap_or(0)).filter_map(reach).collect()
}

/// The cards that this process may use. A scheduler may have locked it out of the others.
pub(super) fn cards(nvml: &Nvml) -> impl Iterator<Item = Device<'_>> {
    (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok())
}

/// Every process on every GPU, with that GPU's UUID.
pub(super) fn sample(nvml: &Nvml) -> Vec<(String, Usage)> {
    let on_device = |device: Device<'_>| {
        let uuid = device.uuid().unwrap_or_default();
        processes(&device).into_iter().map(move |usage| (uuid.clone(), usage))
    };
    cards_and_instances(nvml).into_iter().flat_map(on_device).collect()
}

/// Each card, or else its MIG instances: only root may ask such a card about all of them at once.
fn cards_and_instances(nvml: &Nvml) -> Vec<Device<'_>> {
    let mut devices = Vec::new();
    for card in cards(nvml) {
        let slots = 0..card.mig_device_count().unwrap_or(0);
        let instances: Vec<_> =
            slots.filter_map(|slot| card.mig_device_by_index(slot).ok()).collect();
        if instances.is_empty() { devices.push(card) } else { devices.extend(instances) }
    }
    devices
}

fn processes(device: &Device<'_>) -> Vec<Usage> {
    // Drivers before 510 have only the older call.
    let found =
        device.running_compute_processes().or_else(|_| device.running_compute_processes_v2());
    let mut found = found.unwrap_or_default();
    // The clients of an MPS server have a list of their own.
    let mut clients = device.mps_running_compute_processes().unwrap_or_default();
    clients.retain(|client| found.iter().all(|process| process.pid != client.pid));
    found.append(&mut clients);
    let usages = found.into_iter().map(|process| Usage {
        pid: process.pid,
        memory: match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
    });
    usages.collect()
}

/// Classifies one NVML reading: a fault where `nvidia-smi` would show `ERR!`, and `None` for `N/A`.
fn field<T>(name: &str, value: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match value {
        Ok(value) => Ok(Some(value)),
        Err(NvmlError::GpuLost) => Err(Fault::new(FaultKind::Lost, "it has fallen off the bus")),
        Err(NvmlError::ResetRequired) => Err(Fault::new(FaultKind::NeedsReset, "it needs a reset")),
        Err(NvmlError::Unknown) => Err(Fault::new(
            FaultKind::Unreadable,
            format!("NVML cannot read its {name}: unknown error"),
        )),
        Err(_) => Ok(None),
    }
}

#[allow(unsafe_code)]
fn row_remapping_failed(nvml: &Nvml, card: &Device<'_>) -> bool {
    let Ok(get) = nvml.lib().nvmlDeviceGetRemappedRows.as_ref() else { return false };
    let [corrected, uncorrected, pending, failed] = &mut [0; 4];
    // SAFETY: the handle is of this library, and the pointers are to live values.
    let code = unsafe { get(card.handle(), corrected, uncorrected, pending, failed) };
    code == 0 && *failed != 0
}
