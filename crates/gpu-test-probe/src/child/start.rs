//! Starts the driver, and tells a machine without GPUs from one whose driver is broken.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::{env, fs};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::cuda::{self, Driver};
use super::{Parent, nvml};
use crate::machine::{Fault, FaultKind};
use crate::protocol::{Conclusion, Message};
use crate::system::DRIVER;

const MISMATCH: &str = "the driver's libraries do not match its kernel module";

pub(super) struct Started {
    pub(super) driver: Driver,
    /// The number of visible GPUs, which is at least 1.
    pub(super) count: c_int,
    /// `None` if NVML cannot start, which CUDA does not need. NVML is never shut down, since that
    /// call could hang too.
    pub(super) nvml: Option<ManuallyDrop<Nvml>>,
}

pub(super) fn start(parent: &mut Parent<'_>) -> Result<Started, Conclusion> {
    parent.begin_step("starting NVML");
    let nvml = Nvml::init().map(ManuallyDrop::new);
    if let Some(version) = nvml.as_ref().ok().and_then(|nvml| nvml.sys_driver_version().ok()) {
        parent.send(&Message::DriverVersion(version));
    }
    if matches!(nvml, Err(NvmlError::LibRmVersionMismatch)) {
        let reason = format!("{MISMATCH}: NVML reports a driver/library version mismatch");
        return Err(Fault::new(FaultKind::DriverMismatch, reason).into());
    }

    parent.begin_step("starting CUDA");
    let driver = Driver::load(DRIVER)
        .map_err(|error| without_library(&error.to_string(), nvml.as_deref().ok(), parent))?;
    if let Some(version) = driver.version() {
        parent.send(&Message::CudaVersion(version));
    }
    let error = match driver.start() {
        Ok(count @ 1..) => return Ok(Started { driver, count, nvml: nvml.ok() }),
        Ok(_) => return Err(without_gpus(nvml.as_deref(), parent)),
        Err(error) => error,
    };
    Err(match error.code {
        cuda::NO_DEVICE => without_gpus(nvml.as_deref(), parent),
        // `CUDA_VISIBLE_DEVICES` names a GPU twice.
        cuda::INVALID_DEVICE if !sees_all() => Conclusion::NoGpu,
        cuda::STUB_LIBRARY => {
            let reason = format!("{} is a stub library, not the driver", loaded_file());
            Fault::new(FaultKind::StubLibrary, reason).into()
        }
        cuda::SYSTEM_DRIVER_MISMATCH | cuda::COMPAT_NOT_SUPPORTED_ON_DEVICE => {
            let reason = format!("{MISMATCH}: {error} in {}", loaded_file());
            Fault::new(FaultKind::DriverMismatch, reason).into()
        }
        _ => Fault::from(&error).into(),
    })
}

/// Whether CUDA should show the cards that NVML does.
pub(super) fn sees_all() -> bool {
    env::var_os("CUDA_VISIBLE_DEVICES").is_none()
}

fn without_library(error: &str, nvml: Option<&Nvml>, parent: &mut Parent<'_>) -> Conclusion {
    if nvml.is_some_and(|nvml| nvml::cards(nvml).next().is_some()) {
        let reason = format!("NVML shows GPUs, but CUDA's driver cannot be loaded: {error}");
        return Fault::new(FaultKind::MissingLibrary, reason).into();
    }
    let stub = Driver::load("libcuda.so").map(|driver| driver.start());
    if matches!(stub, Ok(Err(error)) if error.code == cuda::STUB_LIBRARY) {
        parent.note(format!("there is no driver, only the stub library {}", loaded_file()));
    }
    Conclusion::NoDriver
}

fn without_gpus(nvml: Result<&Nvml, &NvmlError>, parent: &mut Parent<'_>) -> Conclusion {
    const UNLOADED: &str = "NVIDIA's libraries are installed, but its kernel module is not loaded";
    match nvml {
        Err(NvmlError::DriverNotLoaded) if card_on_the_bus() => {
            return Fault::new(FaultKind::Error, UNLOADED).into();
        }
        Err(NvmlError::DriverNotLoaded) => parent.note(UNLOADED),
        Err(NvmlError::Unknown | NvmlError::GpuLost | NvmlError::IrqIssue) => {
            return Fault::new(FaultKind::Error, "CUDA shows no GPU, and NVML cannot start").into();
        }
        Err(_) => {}
        Ok(nvml) => {
            let reachable = nvml::cards(nvml).count();
            // If `CUDA_VISIBLE_DEVICES` is set and other cards work, it may just name no real GPU.
            if (sees_all() || reachable == 0)
                && let Some(lost) = nvml::lost(nvml).pop()
            {
                return lost.into();
            }
            if sees_all() && reachable > 0 {
                let reason = "NVML shows GPUs, but CUDA shows none; is MIG on, with no instances?";
                return Fault::new(FaultKind::Error, reason).into();
            }
        }
    }
    Conclusion::NoGpu
}

/// Whether a PCI display controller (class 03) is NVIDIA's (vendor 10de).
fn card_on_the_bus() -> bool {
    fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).unwrap_or_default();
        read("vendor").starts_with("0x10de") && read("class").starts_with("0x03")
    })
}

fn loaded_file() -> String {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut files = maps.lines().filter_map(|line| line.get(line.find('/')?..));
    files.find(|file| file.contains("/libcuda.so")).unwrap_or(DRIVER).to_owned()
}
