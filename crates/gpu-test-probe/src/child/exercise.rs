//! Runs a test kernel on a GPU, and checks the result.

use std::ffi::{CStr, c_int};

use super::Parent;
use super::cuda::{self, Driver};
use crate::machine::{Fault, FaultKind, Gpu, Health};
use crate::protocol::Message;

const WORDS: u32 = 1 << 16;
/// Must equal the multiplier in `kernel.ptx`.
const MULTIPLIER: u32 = 2_654_435_761;
const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("kernel.ptx"), "\0").as_bytes()) {
        Ok(ptx) => ptx,
        Err(_) => panic!("kernel.ptx contains a NUL"),
    };

/// The errors of a driver that cannot compile PTX.
const CANNOT_COMPILE: &[c_int] = &[
    cuda::JIT_COMPILER_NOT_FOUND,
    cuda::JIT_COMPILATION_DISABLED,
    cuda::UNSUPPORTED_PTX_VERSION,
    cuda::NO_BINARY_FOR_GPU,
    cuda::INVALID_PTX,
    cuda::NO_SUCH_FUNCTION,
];

pub(super) fn run(driver: &Driver, gpu: Gpu, parent: &mut Parent<'_>) -> Health {
    let exclusive = gpu.exclusive;
    let busy = |reason: &str| Health::Busy { reason: reason.into() };
    if gpu.prohibited {
        return busy("its compute mode is \"prohibited\"");
    }
    match wrong_words(driver, gpu, parent) {
        Ok(0) => Health::Healthy,
        Ok(wrong) => Health::Sick(Fault::new(
            FaultKind::WrongResult,
            format!("a test kernel got {wrong} of {WORDS} results wrong"),
        )),
        Err(error) => match error.code {
            cuda::OUT_OF_MEMORY => busy("its memory is full"),
            cuda::NO_SUCH_FUNCTION => {
                parent.note(format!("no GPU was put to work, since {error}"));
                Health::Healthy
            }
            // Older drivers report a device in exclusive use as `INVALID_DEVICE`.
            cuda::DEVICE_UNAVAILABLE | cuda::INVALID_DEVICE if exclusive => {
                busy("it is in exclusive mode, and another process has it")
            }
            _ => Health::Sick(Fault::from(&error)),
        },
    }
}

fn wrong_words(driver: &Driver, gpu: Gpu, parent: &mut Parent<'_>) -> Result<usize, cuda::Error> {
    parent.begin_step("creating a context");
    driver.open(0)?;
    if gpu.free_memory.is_none() {
        parent.send(&Message::Gpu(Gpu { free_memory: driver.free_memory(), ..gpu }));
    }

    parent.begin_step("running a kernel");
    let kernel = match driver.compile(PTX, c"scramble") {
        Ok(kernel) => Some(kernel),
        // This is no fault: tests whose kernels were compiled ahead of time still run.
        Err(error) if CANNOT_COMPILE.contains(&error.code) => {
            parent.note(format!("only memory was checked, since PTX cannot be compiled: {error}"));
            None
        }
        Err(error) => return Err(error),
    };
    let words: Vec<u32> = (0..WORDS).map(|index| !index.rotate_left(index)).collect();
    let result = driver.round_trip(&words, kernel.as_ref())?;
    let expected = words.iter().zip(0..).map(|(&word, index)| match kernel {
        Some(_) => word.wrapping_mul(MULTIPLIER).wrapping_add(index),
        None => word,
    });
    Ok(expected.zip(result).filter(|(expected, got)| expected != got).count())
}
