//! The logs that are embedded in the page. Of a long log, the start, the end and the failures are kept.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

use crate::{MERGED_PARTS, Results, printable};

const MAX_BYTES_EACH: u64 = 256 << 10;
/// The limit for all logs together. If there are many, each gets an equal share.
const MAX_TOTAL_BYTES: u64 = 8 << 20;
const MAX_SEARCHED_BYTES: u64 = 64 << 20;
/// How the entry of a failed attempt begins in a suite's log. Its further lines are indented.
const FAILURE_LABELS: [&str; 9] = [
    "FAILED ",
    "ERROR ",
    "CRASH ",
    "TIMEOUT ",
    "DEVICE ",
    "RETRY ",
    "FLAKY ",
    "QUARANTINED ",
    "SLOW ",
];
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
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let bytes = metadata.len();
    let mut kept = Vec::new();
    if bytes <= limit {
        file.take(limit).read_to_end(&mut kept)?;
    } else {
        let mut file = BufReader::new(file);
        let mut head = Vec::new();
        (&mut file).take(limit / 2).read_to_end(&mut head)?;
        let middle = (&mut file).take(MAX_SEARCHED_BYTES.min(bytes - limit / 2 - limit / 4));
        // A failure may begin in the part of the head that gives way to those of the middle.
        let cut = head.len() / 2;
        let failures = failures_in(head[cut..].chain(middle), limit / 2)?;
        let end = if failures.is_empty() { limit / 2 } else { limit / 4 };
        kept.extend(&head[..if failures.is_empty() { head.len() } else { cut }]);
        let (gap, but) =
            (bytes - 2 * end, if failures.is_empty() { "" } else { ", but for the failures" });
        write!(kept, "\n\n[… {gap} bytes are left out here{but}. The file has them. …]\n\n")?;
        if !failures.is_empty() {
            kept.extend(failures);
            kept.extend("\n[… The end of the log follows. …]\n\n".as_bytes());
        }
        file.seek(SeekFrom::Start(bytes - end))?;
        file.take(end).read_to_end(&mut kept)?;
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

/// The entries of failures in `log`. If they exceed `limit` bytes, each keeps an equal share.
fn failures_in(log: impl BufRead, limit: u64) -> io::Result<Vec<u8>> {
    let limit = usize::try_from(limit).unwrap_or(usize::MAX);
    let mut entries: Vec<Vec<u8>> = Vec::new();
    let mut is_in_failure = false;
    for line in log.split(b'\n') {
        let line = line?;
        let begins = FAILURE_LABELS.iter().any(|label| line.starts_with(label.as_bytes()));
        if begins {
            entries.push(Vec::new());
        }
        is_in_failure = begins || (is_in_failure && (line.is_empty() || line.starts_with(b" ")));
        if let Some(entry) = entries.last_mut().filter(|it| is_in_failure && it.len() < limit) {
            entry.extend(line.iter().chain(b"\n"));
        }
    }
    let fits = entries.iter().map(Vec::len).sum::<usize>() <= limit;
    let share = if fits { limit } else { limit / entries.len() };
    let mut kept = Vec::new();
    for entry in entries {
        let mut ends = (0..entry.len()).filter(|&at| entry[at] == b'\n');
        let first = ends.next().unwrap_or_default();
        kept.extend(&entry[..=ends.take_while(|&at| at < share).last().unwrap_or(first)]);
    }
    kept.truncate(2 * limit);
    Ok(kept)
}
