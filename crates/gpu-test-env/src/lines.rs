//! Splits a command's output into lines. As on a terminal, text after `\r` replaces the line.

use gpu_test_process::break_line;

/// A longer line is broken.
const MAX_LINE_BYTES: usize = 64_000;

#[derive(Default)]
pub(crate) struct Lines {
    line: Vec<u8>,
    /// Whether a carriage return came last, so that further text overwrites the line.
    returned: bool,
}

impl Lines {
    pub(crate) fn push(&mut self, bytes: &[u8], on_line: &mut impl FnMut(&str)) {
        for &byte in bytes {
            match byte {
                b'\n' => self.emit(self.line.len(), on_line),
                b'\r' => {}
                _ if self.returned => self.line = vec![byte],
                _ => self.line.push(byte),
            }
            self.returned = byte == b'\r';
            if self.line.len() > MAX_LINE_BYTES {
                let end = break_line(&mut self.line);
                self.emit(end, on_line);
            }
        }
    }

    pub(crate) fn finish(mut self, on_line: &mut impl FnMut(&str)) {
        if !self.line.is_empty() {
            self.emit(self.line.len(), on_line);
        }
    }

    fn emit(&mut self, end: usize, on_line: &mut impl FnMut(&str)) {
        on_line(&String::from_utf8_lossy(self.line.drain(..end).as_slice()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_progress_bar_leaves_its_last_state_however_the_output_is_cut_up() {
        let output = "a\r\n\n 1%\r 50%\r100%\r\né last";
        for size in 1..output.len() {
            let mut lines = Lines::default();
            let mut seen = Vec::new();
            let mut keep = |line: &str| seen.push(line.to_owned());
            output.as_bytes().chunks(size).for_each(|piece| lines.push(piece, &mut keep));
            lines.finish(&mut keep);
            assert_eq!(seen, ["a", "", "100%", "é last"]);
        }
    }
}
