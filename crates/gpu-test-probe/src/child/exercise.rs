//! Puts a GPU to work, and checks the result.

use std::ffi::CStr;

use super::cuda::{self, Driver};
use super::{Parent, fault};
use crate::protocol::Message;
use crate::{Fault, FaultKind, Gpu, Health};

const WORDS: u32 = 1 << 16;
/// The one in the kernel.
const MULTIPLIER: u32 = 2_654_435_761;
const PTX: &CStr =
    match CStr::from_bytes_with_nul(concat!(include_str!("kernel.ptx"), "\0").as_bytes()) {
        Ok(ptx) => ptx,
        Err(_) => panic!("kernel.ptx contains a NUL"),
    };

pub(super) fn run(driver: &Driver, gpu: Gpu, parent: &mut Parent<'_>) -> Health {
    let exclusive = gpu.exclusive;
    let busy = |reason: &str| Health::Busy { reason: reason.into() };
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
            // Older drivers give the second code.
            cuda::DEVICE_UNAVAILABLE | cuda::INVALID_DEVICE if exclusive => {
                busy("it is in exclusive mode, and another process has it")
            }
            _ => Health::Sick(fault(&error)),
        },
    }
}

fn wrong_words(driver: &Driver, gpu: Gpu, parent: &mut Parent<'_>) -> Result<usize, cuda::Error> {
    parent.doing("creating a context");
    driver.open(0)?;
    if gpu.free_memory.is_none() {
        parent.tell(&Message::Gpu(Gpu { free_memory: driver.free_memory(), ..gpu }));
    }

    parent.doing("running a kernel");
    let kernel = match driver.compile(PTX, c"scramble") {
        Ok(kernel) => Some(kernel),
        // Tests whose kernels were compiled ahead of time run well on such a machine.
        Err(error) if cannot_compile(&error) => {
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

fn cannot_compile(error: &cuda::Error) -> bool {
    matches!(
        error.code,
        cuda::JIT_COMPILER_NOT_FOUND
            | cuda::JIT_COMPILATION_DISABLED
            | cuda::UNSUPPORTED_PTX_VERSION
            | cuda::NO_BINARY_FOR_GPU
            | cuda::INVALID_PTX
            | cuda::NO_SUCH_FUNCTION
    )
}
