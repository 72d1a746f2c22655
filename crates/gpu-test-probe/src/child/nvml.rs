//! Reads from NVML what CUDA does not report: the processes on a card, and its recorded faults.
//!
//! NVML numbers cards in its own way and ignores `CUDA_VISIBLE_DEVICES`, so they are found by UUID.

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::machine::{Fault, FaultKind, Gpu, Usage};

/// Fills in the GPU's free memory and processes, and returns an error if NVML shows a fault.
pub(super) fn examine(nvml: &Nvml, gpu: &mut Gpu) -> Result<(), Fault> {
    let Some(uuid) = gpu.uuid.as_deref() else { return Ok(()) };
    let Some(device) = field("handle", nvml.device_by_uuid(uuid))? else { return Ok(()) };
    gpu.processes = processes(&device);
    if let Some(memory) = field("memory", device.memory_info())? {
        // Only the free memory comes from NVML. The total stays CUDA's, which like torch's leaves
        // out what the driver reserves.
        gpu.free_memory = Some(memory.free);
    }
    let parent = if gpu.mig { device.mig_parent_device().ok() } else { None };
    let card = parent.as_ref().unwrap_or(&device);
    field("temperature", card.temperature(TemperatureSensor::Gpu))?;
    field("power draw", card.power_usage())?;

    // Use the volatile count: a reset clears it, and also repairs the card.
    let errors = card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    if let Some(count @ 1..) = field("ECC count", errors)? {
        let plural = if count == 1 { "" } else { "s" };
        let reason = format!("{count} uncorrectable ECC error{plural} since it was last reset");
        return Err(Fault::new(FaultKind::Ecc, reason));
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

/// Every process on every card.
pub(super) fn sample(nvml: &Nvml) -> Vec<Usage> {
    let on_card = |card: Device<'_>| {
        let slots = 0..card.mig_device_count().unwrap_or(0);
        let instances: Vec<_> =
            slots.filter_map(|slot| card.mig_device_by_index(slot).ok()).collect();
        // Only root may ask a card in MIG mode about all its instances at once.
        if instances.is_empty() {
            processes(&card)
        } else {
            instances.iter().flat_map(processes).collect()
        }
    };
    cards(nvml).flat_map(on_card).collect()
}

fn processes(device: &Device<'_>) -> Vec<Usage> {
    // Drivers before 510 have only the older call.
    let found =
        device.running_compute_processes().or_else(|_| device.running_compute_processes_v2());
    let usages = found.unwrap_or_default().into_iter().map(|process| Usage {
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
    let unreadable =
        |why| Fault::new(FaultKind::Unreadable, format!("NVML cannot read its {name}: {why}"));
    match value {
        Ok(value) => Ok(Some(value)),
        Err(NvmlError::GpuLost) => Err(Fault::new(FaultKind::Lost, "it has fallen off the bus")),
        Err(NvmlError::ResetRequired) => Err(unreadable("it needs a reset")),
        Err(NvmlError::Unknown) => Err(unreadable("unknown error")),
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
