//! Finds in a command's output a failed pytest or unittest that could not be made to report.
//!
//! `python -I`, `env -i` or a container keeps our code out. If the script then ignores the exit code,
//! the session's last line is all that tells of its failure.

use gpu_test_report::printable;

use crate::protocol::UnreportedFailure;

/// No summary is longer than this, so a longer line is not kept.
const LONGEST_LINE: usize = 1000;
const UNITTEST_COUNTS: [&str; 5] =
    ["failures", "errors", "skipped", "expected failures", "unexpected successes"];

#[derive(Default)]
pub(super) struct FailedSummaries {
    /// Whether output comes while no session reports. A test that runs a pytest of its own may print
    /// a failed summary too.
    pub(super) is_unreported: bool,
    first_unreported: Option<String>,
    has_reported: bool,
    line: Vec<u8>,
}

impl FailedSummaries {
    pub(super) fn search(&mut self, output: &[u8]) {
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE.saturating_sub(self.line.len());
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    /// Call this at the end of the output.
    pub(super) fn unreported(mut self) -> Option<UnreportedFailure> {
        self.end_line();
        let may_be_a_log = !self.has_reported;
        self.first_unreported.map(|summary| UnreportedFailure { summary, may_be_a_log })
    }

    fn end_line(&mut self) {
        match failed_summary(&String::from_utf8_lossy(&self.line)) {
            Some(summary) if self.is_unreported => {
                self.first_unreported.get_or_insert(summary);
            }
            Some(_) => self.has_reported = true,
            None => {}
        }
        self.line.clear();
    }
}

fn failed_summary(line: &str) -> Option<String> {
    // Nearly all lines end here, which is quick.
    if !["failed", "error", "FAILED"].iter().any(|word| line.contains(word)) {
        return None;
    }
    let line = printable(line.trim_end());
    // A launcher may put a label such as `[rank0]:` before each line.
    let line = line.strip_prefix('[').and_then(|it| it.split_once(']')).map_or(&*line, |it| it.1);
    let line = line.trim_matches([':', '=', ' ']);
    let counts = line.strip_prefix("FAILED (").and_then(|counts| counts.split_once('='));
    let is_unittest = counts.is_some_and(|(kind, _)| UNITTEST_COUNTS.contains(&kind));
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
        let mut summaries = FailedSummaries { is_unreported: true, ..FailedSummaries::default() };
        for piece in pieces {
            summaries.search(piece.as_bytes());
        }
        summaries.unreported().map(|failure| failure.summary)
    }

    #[test]
    fn a_summary_is_found_across_reads_and_in_colour() {
        let pieces =
            ["F\n\x1b[31m== \x1b[1m1 fai", "led\x1b[0m, 2 passed in 61.02s (0:01:01) ==\r\n"];
        assert_eq!(found(&pieces).unwrap(), "1 failed, 2 passed in 61.02s (0:01:01)");
        assert_eq!(found(&["[rank0]: 1 error in 0.10s"]).unwrap(), "1 error in 0.10s");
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
