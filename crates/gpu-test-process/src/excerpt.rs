//! Keeps the start and the end of long output, in bounded memory.

use std::collections::VecDeque;

/// How far a cut may move to avoid splitting a word.
const MAX_WORD_BYTES: usize = 512;

/// The start and the end of a stream of any length.
///
/// ```
/// use gpu_test_process::Excerpt;
///
/// let mut excerpt = Excerpt::new(16);
/// excerpt.push(b"first and then a great deal more before last");
/// assert_eq!(excerpt.text(), "first \n[... 33 bytes cut ...]\n last");
/// ```
#[derive(Clone, Debug)]
pub struct Excerpt {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: usize,
}

impl Excerpt {
    /// Keeps at most `limit` bytes: half from the start and half from the end.
    pub fn new(limit: usize) -> Self {
        Self { half: limit / 2, head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }

    /// Cuts `text` to about `limit` bytes.
    pub fn of(text: &str, limit: usize) -> String {
        let mut excerpt = Self::new(limit);
        excerpt.push(text.as_bytes());
        excerpt.text()
    }

    /// Adds the next bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        let (passed, kept) = rest.split_at(rest.len().saturating_sub(self.half));
        let excess = (self.tail.len() + kept.len()).saturating_sub(self.half);
        self.tail.drain(..excess);
        self.tail.extend(kept);
        self.cut += passed.len() + excess;
    }

    /// Counts bytes from the middle of the stream that the caller skipped without reading.
    pub fn skip(&mut self, bytes: usize) {
        self.cut += bytes;
    }

    /// The text that was kept, with a line that says how many bytes were cut. Invalid UTF-8 is
    /// replaced.
    pub fn text(&self) -> String {
        let tail = Vec::from(self.tail.clone());
        if self.cut == 0 {
            return String::from_utf8_lossy(&[&self.head[..], &tail].concat()).into_owned();
        }
        let end = self.head.len() - partial_word_length(self.head.iter().rev());
        let start = partial_word_length(tail.iter());
        format!(
            "{}\n[... {} bytes cut ...]\n{}",
            String::from_utf8_lossy(&self.head[..end]),
            self.cut + self.head.len() - end + start,
            String::from_utf8_lossy(&tail[start..]),
        )
    }
}

/// Returns where to break `output`, whose last line is too long to wait for. Both sides of the break
/// get a `…`, by which the halves of a secret are recognised.
pub fn break_line(output: &mut Vec<u8>) -> usize {
    const MARK: &str = "…";
    let end = output.len() - partial_word_length(output.iter().rev());
    output.splice(end..end, MARK.repeat(2).into_bytes());
    end + MARK.len()
}

/// The length of the partial word next to a cut, or 0 if it is too long to drop.
fn partial_word_length<'a>(from_cut: impl Iterator<Item = &'a u8>) -> usize {
    from_cut.take(MAX_WORD_BYTES).position(u8::is_ascii_whitespace).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_within_the_limit_is_whole_even_if_a_character_spans_both_halves() {
        assert_eq!(Excerpt::of("ab模型", 8), "ab模型");
    }

    #[test]
    fn the_size_of_the_pieces_does_not_matter() {
        let text = "0123456789".repeat(10);
        for size in 1..40 {
            let mut excerpt = Excerpt::new(10);
            text.as_bytes().chunks(size).for_each(|piece| excerpt.push(piece));
            assert_eq!(excerpt.text(), "01234\n[... 90 bytes cut ...]\n56789");
        }
    }
}
