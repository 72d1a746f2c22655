//! Finds in a command's output a failed pytest or unittest that could not be made to report.
//!
//! `python -I`, `env -i` or a container keeps our code out. If the script then ignores the exit code,
//! the session's last line is all that tells of its failure.

use gpu_test_report::printable;

/// No summary is longer than this, so a longer line is not kept.
const LONGEST_LINE: usize = 1000;

#[derive(Default)]
pub(super) struct UnreportedFailure {
    /// The first summary of a session with failures.
    pub(super) summary: Option<String>,
    line: Vec<u8>,
}

impl UnreportedFailure {
    /// Takes output that was written while no session was reporting.
    pub(super) fn search(&mut self, output: &[u8]) {
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE.saturating_sub(self.line.len());
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                if self.summary.is_none() {
                    self.summary = failed_summary(&String::from_utf8_lossy(&self.line));
                }
                self.line.clear();
            }
        }
    }
}

fn failed_summary(line: &str) -> Option<String> {
    // Nearly all lines end here, which is quick.
    if !["failed", "error", "FAILED"].iter().any(|word| line.contains(word)) {
        return None;
    }
    let line = printable(line.trim_end());
    let line = line.trim_matches('=').trim();
    let is_unittest =
        ["FAILED (failures=", "FAILED (errors="].iter().any(|it| line.starts_with(it));
    (is_unittest || is_pytests(line)).then(|| line.into())
}

/// As in `1 failed, 2 passed in 0.12s` or `1 error in 75.00s (0:01:15)`.
fn is_pytests(line: &str) -> bool {
    let Some((counts, time)) = line.rsplit_once(" in ") else { return false };
    let seconds = time.split(' ').next().and_then(|time| time.strip_suffix('s'));
    let kinds: Option<Vec<_>> = counts.split(", ").map(kind_of).collect();
    let has_hundredths = |it: &str| it.rfind('.').is_some_and(|at| at + 3 == it.len());
    seconds.is_some_and(|it| has_hundredths(it) && it.parse::<f64>().is_ok())
        && kinds
            .is_some_and(|it| it.iter().any(|kind| ["failed", "error", "errors"].contains(kind)))
}

/// The `failed` of `2 failed`. pytest never lists a count of zero.
fn kind_of(count: &str) -> Option<&str> {
    let (number, kind) = count.split_once(' ')?;
    number.parse::<u64>().is_ok_and(|number| number > 0).then_some(kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(pieces: &[&str]) -> Option<String> {
        let mut unreported = UnreportedFailure::default();
        for piece in pieces {
            unreported.search(piece.as_bytes());
        }
        unreported.summary
    }

    #[test]
    fn a_summary_is_found_across_reads_and_in_colour() {
        let pieces =
            ["F\n\x1b[31m== \x1b[1m1 fai", "led\x1b[0m, 2 passed in 61.02s (0:01:01) ==\r\n"];
        assert_eq!(found(&pieces).unwrap(), "1 failed, 2 passed in 61.02s (0:01:01)");
    }

    #[test]
    fn other_programs_and_passing_sessions_do_not_count() {
        for line in [
            "1 xfailed, 2 passed in 0.12s",
            "0 failed, 2 passed in 0.12s",
            "download 1 failed in 0.12s",
            "1 error in 3s",
            "1 error in setup.py",
            "OK (expected failures=1)",
        ] {
            assert_eq!(found(&[line, "\n"]), None, "{line}");
        }
    }
}
