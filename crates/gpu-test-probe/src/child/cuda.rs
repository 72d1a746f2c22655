//! The few calls of CUDA's driver API that a probe makes.
//!
//! cudarc is not used for these. It prefers `libcuda.so`, often a stub, to the `libcuda.so.1` that
//! torch loads, and an error code that it does not know is undefined behaviour.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::{fmt, ptr};

use libloading::Library;

use crate::machine::{Capability, Fault, FaultKind, Gpu};

pub(super) const OUT_OF_MEMORY: c_int = 2;
pub(super) const STUB_LIBRARY: c_int = 34;
pub(super) const DEVICE_UNAVAILABLE: c_int = 46;
pub(super) const NO_DEVICE: c_int = 100;
pub(super) const INVALID_DEVICE: c_int = 101;
const DEVICE_NOT_LICENSED: c_int = 102;
const ECC_UNCORRECTABLE: c_int = 214;
pub(super) const JIT_COMPILER_NOT_FOUND: c_int = 221;
pub(super) const JIT_COMPILATION_DISABLED: c_int = 223;
pub(super) const NO_BINARY_FOR_GPU: c_int = 209;
pub(super) const INVALID_PTX: c_int = 218;
pub(super) const UNSUPPORTED_PTX_VERSION: c_int = 222;
const SYSTEM_NOT_READY: c_int = 802;
const MPS_CONNECTION_FAILED: c_int = 805;
const MPS_MAX_CONNECTIONS_REACHED: c_int = 809;
pub(super) const SYSTEM_DRIVER_MISMATCH: c_int = 803;
pub(super) const COMPAT_NOT_SUPPORTED_ON_DEVICE: c_int = 804;
/// Our own code, which is not a `CUresult`: the driver does not export the function.
pub(super) const NO_SUCH_FUNCTION: c_int = -1;

const INTEGRATED: c_int = 18;
const COMPUTE_MODE: c_int = 20;
const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;
const PROHIBITED: u32 = 2;
const EXCLUSIVE_PROCESS: u32 = 3;

const THREADS_IN_A_BLOCK: c_uint = 256;

type Handle = *mut c_void;

/// A call that did not succeed.
pub(super) struct Error {
    call: &'static str,
    pub(super) code: c_int,
    name: Option<String>,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.code == NO_SUCH_FUNCTION {
            return write!(f, "the driver has no {}", self.call);
        }
        let name = self.name.as_deref().unwrap_or("error");
        write!(f, "{} failed with {name} ({})", self.call, self.code)
    }
}

impl From<&Error> for Fault {
    fn from(error: &Error) -> Self {
        let kind = match error.code {
            DEVICE_NOT_LICENSED => FaultKind::Unlicensed,
            ECC_UNCORRECTABLE => FaultKind::Ecc,
            SYSTEM_NOT_READY => FaultKind::FabricManager,
            MPS_CONNECTION_FAILED..=MPS_MAX_CONNECTIONS_REACHED => FaultKind::Mps,
            _ => FaultKind::Error,
        };
        Self::new(kind, error.to_string())
    }
}

/// Calls a function of the driver, which has the parameters given and returns a `CUresult`.
macro_rules! call {
    ($driver:expr, $name:ident($($value:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        let function = $driver.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(name.as_bytes());
        $driver.outcome(name, function.map_or(NO_SUCH_FUNCTION, |function| function($($value),*)))
    }};
}

/// The CUDA driver library. It is never unloaded, since it starts threads. Nothing is freed
/// explicitly: the process's exit does that.
pub(super) struct Driver(ManuallyDrop<Library>);

/// A kernel that takes one pointer to words, and gives each word a thread.
pub(super) struct Kernel(Handle);

impl Driver {
    pub(super) fn load(name: &str) -> Result<Self, libloading::Error> {
        // SAFETY: this process exists only to run the library's code, and may crash if that goes
        // wrong.
        unsafe { Library::new(name) }.map(|library| Self(ManuallyDrop::new(library)))
    }

    pub(super) fn version(&self) -> Option<String> {
        let mut version = 0;
        // SAFETY: the signature is cuda.h's, and the pointer is to a live value.
        unsafe { call!(self, cuDriverGetVersion(&raw mut version => *mut c_int)) }.ok()?;
        if version > 0 { Some(format!("{}.{}", version / 1000, version % 1000 / 10)) } else { None }
    }

    /// Initializes the driver, and returns the number of visible devices.
    pub(super) fn start(&self) -> Result<c_int, Error> {
        let mut count = 0;
        // SAFETY: the signatures are cuda.h's, and the pointer is to a live value.
        unsafe {
            call!(self, cuInit(0 => c_uint))?;
            call!(self, cuDeviceGetCount(&raw mut count => *mut c_int))?;
        }
        Ok(count)
    }

    /// Reads the properties of a device that do not need a context.
    pub(super) fn describe(&self, ordinal: c_int) -> Result<Gpu, Error> {
        let device = self.device(ordinal)?;
        let mut name = [0_u8; 256];
        let mut total = 0;
        let mut card = [0; 16];
        let mut own = [0; 16];
        // SAFETY: the signatures are cuda.h's, and each pointer is to a value of the size written.
        let (has_name, has_total, has_card, has_own) = unsafe {
            (
                call!(self, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 255 => c_int, device => c_int)),
                call!(self, cuDeviceTotalMem_v2(&raw mut total => *mut usize, device => c_int)),
                call!(self, cuDeviceGetUuid(&raw mut card => *mut [u8; 16], device => c_int)),
                call!(self, cuDeviceGetUuid_v2(&raw mut own => *mut [u8; 16], device => c_int)),
            )
        };
        let name = has_name.ok().and(CStr::from_bytes_until_nul(&name).ok());
        let name = name.map(|name| name.to_string_lossy().into_owned());
        // For a MIG instance, only the newer call gives its own UUID and not its card's.
        let card = has_card.ok().map(|()| card);
        let own = has_own.ok().map(|()| own);
        let mig = card.zip(own).is_some_and(|(card, own)| card != own)
            || name.as_ref().is_some_and(|name| name.contains(" MIG "));
        let attribute = |which| self.attribute(which, device);
        let capability = attribute(CAPABILITY_MAJOR).zip(attribute(CAPABILITY_MINOR));
        Ok(Gpu {
            name,
            uuid: own.or(card).map(|bytes| uuid(if mig { "MIG" } else { "GPU" }, bytes)),
            compute_capability: capability.map(|(major, minor)| Capability::new(major, minor)),
            total_memory: has_total.ok().map(|()| total as u64),
            mig,
            exclusive: attribute(COMPUTE_MODE) == Some(EXCLUSIVE_PROCESS),
            prohibited: attribute(COMPUTE_MODE) == Some(PROHIBITED),
            ..Gpu::default()
        })
    }

    /// Whether the device has no memory of its own, as on a Jetson.
    pub(super) fn is_integrated(&self, ordinal: c_int) -> bool {
        self.device(ordinal).is_ok_and(|device| self.attribute(INTEGRATED, device) == Some(1))
    }

    /// Makes a context on the device current, for the calls below.
    pub(super) fn open(&self, ordinal: c_int) -> Result<(), Error> {
        let device = self.device(ordinal)?;
        let mut context = ptr::null_mut();
        // SAFETY: the signatures are cuda.h's, and the context is the one that the driver gave.
        unsafe {
            call!(self, cuDevicePrimaryCtxRetain(&raw mut context => *mut Handle, device => c_int))?;
            call!(self, cuCtxSetCurrent(context => Handle))
        }
    }

    pub(super) fn free_memory(&self) -> Option<u64> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the signature is cuda.h's, and the pointers are to live values.
        let status = unsafe {
            call!(self, cuMemGetInfo_v2(&raw mut free => *mut usize, &raw mut total => *mut usize))
        };
        status.ok().map(|()| free as u64)
    }

    pub(super) fn compile(&self, ptx: &CStr, entry: &CStr) -> Result<Kernel, Error> {
        let mut module = ptr::null_mut();
        let mut function = ptr::null_mut();
        // SAFETY: the signatures are cuda.h's, and both texts end in a NUL.
        unsafe {
            call!(self, cuModuleLoadData(&raw mut module => *mut Handle, ptx.as_ptr() => *const c_char))?;
            call!(self, cuModuleGetFunction(
                &raw mut function => *mut Handle, module => Handle, entry.as_ptr() => *const c_char
            ))?;
        }
        Ok(Kernel(function))
    }

    /// Copies whole blocks of words to the device, runs the kernel on them, and copies them back.
    pub(super) fn round_trip(
        &self,
        words: &[u32],
        kernel: Option<&Kernel>,
    ) -> Result<Vec<u32>, Error> {
        let bytes = size_of_val(words);
        let mut address = 0;
        let mut result = vec![0; words.len()];
        let blocks = c_uint::try_from(words.len()).unwrap_or(0) / THREADS_IN_A_BLOCK;
        // SAFETY: the signatures are cuda.h's. Both buffers and the allocation have `bytes` bytes,
        // the grid is no larger, and the kernel's one parameter outlives the launch.
        unsafe {
            call!(self, cuMemAlloc_v2(&raw mut address => *mut u64, bytes => usize))?;
            call!(self, cuMemcpyHtoD_v2(address => u64, words.as_ptr() => *const u32, bytes => usize))?;
            if let Some(&Kernel(function)) = kernel {
                let mut parameters = [(&raw mut address).cast::<c_void>()];
                call!(self, cuLaunchKernel(
                    function => Handle,
                    blocks => c_uint, 1 => c_uint, 1 => c_uint,
                    THREADS_IN_A_BLOCK => c_uint, 1 => c_uint, 1 => c_uint,
                    0 => c_uint, ptr::null_mut() => Handle,
                    parameters.as_mut_ptr() => *mut Handle, ptr::null_mut() => *mut Handle
                ))?;
                call!(self, cuCtxSynchronize())?;
            }
            call!(self, cuMemcpyDtoH_v2(result.as_mut_ptr() => *mut u32, address => u64, bytes => usize))?;
        }
        Ok(result)
    }

    fn device(&self, ordinal: c_int) -> Result<c_int, Error> {
        let mut device = 0;
        // SAFETY: the signature is cuda.h's, and the pointer is to a live value.
        unsafe { call!(self, cuDeviceGet(&raw mut device => *mut c_int, ordinal => c_int)) }?;
        Ok(device)
    }

    fn attribute(&self, which: c_int, device: c_int) -> Option<u32> {
        let mut value = 0;
        // SAFETY: the signature is cuda.h's, and the pointer is to a live value.
        let status = unsafe {
            call!(self, cuDeviceGetAttribute(&raw mut value => *mut c_int, which => c_int, device => c_int))
        };
        status.ok().and_then(|()| value.try_into().ok())
    }

    fn outcome(&self, call: &'static str, code: c_int) -> Result<(), Error> {
        type GetErrorName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        if code == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        let mut name = None;
        // SAFETY: the signature is cuda.h's, and the call yields null or a static C string.
        unsafe {
            let get = self.0.get::<GetErrorName>(b"cuGetErrorName");
            if get.is_ok_and(|get| get(code, &raw mut text) == 0) && !text.is_null() {
                name = Some(CStr::from_ptr(text).to_string_lossy().into_owned());
            }
        }
        Err(Error { call, code, name })
    }
}

fn uuid(prefix: &str, bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
