//! Reads a file that the user named, however their editor saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::background;
use super::error::{Failure, Fault, OrFail, Result};

const DEFAULT_MAX_BYTES: u64 = 1 << 20;

/// Reads UTF-8, or UTF-16 that starts with a byte order mark.
pub(crate) fn read(path: &Path) -> Result<String> {
    read_up_to(path, DEFAULT_MAX_BYTES)
}

/// As [`read`], with another limit. Errors show `max_bytes` in MiB, so make it a whole number.
pub(crate) fn read_up_to(path: &Path, max_bytes: u64) -> Result<String> {
    let owned_path = path.to_owned();
    let read = move || {
        let mut bytes = Vec::new();
        File::open(owned_path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    // A pipe, as from `<(vault …)`, may never end.
    let may_block = path.metadata().is_ok_and(|found| !found.is_file());
    let bytes = if may_block { background::wait_for(read) } else { read() }
        .or_fail_with(Fault::Usage, format!("cannot read {}", path.display()))?;
    if bytes.len() as u64 > max_bytes {
        let limit = format!("the limit of {} MiB", max_bytes >> 20);
        return Err(Failure::usage(format!("{} is larger than {limit}", path.display())));
    }
    decode(&bytes, path)
}

/// Decodes the contents of a file. `path` is only used to name the file in an error.
pub(crate) fn decode(bytes: &[u8], path: &Path) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Failure::usage(format!("{} is not UTF-8 text", path.display()))
            .with_hint("save it as UTF-8")),
    }
}
