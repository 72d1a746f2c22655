//! The logs that are embedded in the page. Only the start and the end of a long log are kept.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

use crate::{MERGED_PARTS, Results, printable};

const MAX_BYTES_EACH: u64 = 256 << 10;
/// The limit for all logs together. If there are many, each gets an equal share.
const MAX_TOTAL_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 1000;

#[derive(Serialize)]
pub(super) struct Logs {
    files: Vec<Log>,
    omitted: usize,
}

#[derive(Serialize)]
struct Log {
    name: String,
    bytes: u64,
    /// Seconds since 1970.
    modified: Option<u64>,
    text: String,
}

/// Reads the logs below `out`: from `logs` for a single run, and from each `NAME/logs` in
/// [`MERGED_PARTS`] for a merged one.
pub(super) fn read(results: &Results, out: &Path, may_embed: &dyn Fn(&Path) -> bool) -> Logs {
    let is_merged = !results.parts.is_empty();
    let folder = &out.join(if is_merged { MERGED_PARTS } else { "logs" });
    // Links are not followed, since they could lead to anything on the machine.
    let walk = WalkDir::new(folder).follow_root_links(false).sort_by_file_name().into_iter();
    let walk =
        walk.filter_entry(|entry| !is_merged || entry.depth() != 2 || entry.file_name() == "logs");
    let min_depth = if is_merged { 3 } else { 1 };
    let is_log = |entry: &DirEntry| entry.file_type().is_file() && entry.depth() >= min_depth;
    let mut found: Vec<_> = walk.flatten().filter(is_log).collect();
    found.retain(|log| log.path().strip_prefix(out).is_ok_and(may_embed));
    let count = found.len();
    found.truncate(MAX_FILES);
    let limit = MAX_BYTES_EACH.min(MAX_TOTAL_BYTES / found.len().max(1) as u64);
    let files: Vec<_> = found.iter().flat_map(|log| read_one(folder, log.path(), limit)).collect();
    Logs { omitted: count - files.len(), files }
}

fn read_one(folder: &Path, path: &Path, limit: u64) -> io::Result<Log> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    let bytes = metadata.len();
    let mut kept = Vec::new();
    if bytes <= limit {
        file.take(limit).read_to_end(&mut kept)?;
    } else {
        let half = limit / 2;
        (&file).take(half).read_to_end(&mut kept)?;
        let gap = bytes - 2 * half;
        write!(kept, "\n\n[… {gap} bytes are left out here. The file has them. …]\n\n")?;
        file.seek(SeekFrom::Start(bytes - half))?;
        file.take(half).read_to_end(&mut kept)?;
    }
    let name = path.strip_prefix(folder).unwrap_or(path).to_string_lossy();
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok(Log {
        name: printable(&name),
        bytes,
        modified: modified.map(|time| time.as_secs()),
        text: printable(&String::from_utf8_lossy(&kept)),
    })
}
