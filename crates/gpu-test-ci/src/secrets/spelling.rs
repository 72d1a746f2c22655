//! The ways in which a secret may be spelt once a program has printed it.
//!
//! Quoting and escaping mostly add quotes and backslashes, to any depth. So a secret and a text are both
//! compared without those, and without colour codes. Only what changes other characters needs a spelling
//! of its own.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The escape character, as it is and as Python, JSON, a shell and this program spell it out.
const ESCAPES: [&str; 5] = ["\x1b", r"\x1b", r"\u001b", r"\033", r"\u{1b}"];
/// The character with which `tput sgr0` ends under screen and tmux, in the same spellings.
const SHIFTS_IN: [&str; 5] = ["\x0f", r"\x0f", r"\u000f", r"\017", r"\u{f}"];
const RESERVED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A text without its quotes, backslashes and colour codes.
pub(super) struct Stripped {
    pub(super) text: String,
    /// Each offset in `text` at which something was removed, with the bytes removed up to there.
    removed: Vec<(usize, usize)>,
}

impl Stripped {
    pub(super) fn of(original: &str) -> Self {
        let mut text = String::with_capacity(original.len());
        let mut removed = Vec::new();
        let mut rest = original;
        while let Some(start) = rest.bytes().position(|byte| b"\"'\\\x1b".contains(&byte)) {
            text.push_str(&rest[..start]);
            rest = after_colour_code(&rest[start..]).unwrap_or(&rest[start + 1..]);
            removed.push((text.len(), original.len() - rest.len() - text.len()));
        }
        Self { text: text + rest, removed }
    }

    /// Where the whole characters that `range` touches are in the original text.
    pub(super) fn locate(&self, range: Range<usize>) -> Range<usize> {
        let of_byte = |offset: usize| {
            let earlier = self.removed.partition_point(|&(at, _)| at <= offset);
            offset + self.removed[..earlier].last().map_or(0, |&(_, bytes)| bytes)
        };
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.ceil_char_boundary(range.end);
        of_byte(start)..of_byte(end - 1) + 1
    }
}

/// grep ends a colour with `K` too, and `tput sgr0` with `(B`.
fn after_colour_code(text: &str) -> Option<&str> {
    let code = ESCAPES.iter().find_map(|escape| text.strip_prefix(escape))?;
    let Some(numbers) = code.strip_prefix('[') else { return code.strip_prefix("(B") };
    let is_parameter = |c: char| c.is_ascii_digit() || c == ';' || c == ':';
    let rest = numbers.trim_start_matches(is_parameter).strip_prefix(['m', 'K'])?;
    Some(SHIFTS_IN.iter().find_map(|shift| rest.strip_prefix(shift)).unwrap_or(rest))
}

/// Every spelling of `secret`, each of them [`Stripped`].
pub(super) fn all_of(secret: &str) -> BTreeSet<String> {
    let in_url = utf8_percent_encode(secret, RESERVED_IN_URLS).to_string();
    let spellings = [
        secret.into(),
        escaped(secret, as_repr),
        escaped(secret, as_ascii),
        escaped(secret, as_bytes),
        escaped(secret, as_json),
        in_url.replace("%2F", "/"),
        in_url.replace("%20", "+"),
        in_url,
    ];
    let stripped = spellings.iter().map(|spelling| Stripped::of(spelling).text);
    stripped.filter(|spelling| !spelling.is_empty()).collect()
}

/// `spell` writes a character that is not printable ASCII, and that has no letter of its own.
fn escaped(secret: &str, spell: fn(char, &mut String)) -> String {
    let mut text = String::new();
    for character in secret.chars() {
        match character {
            ' '..='~' => text.push(character),
            '\t' | '\n' | '\r' => text.extend(character.escape_default()),
            _ => spell(character, &mut text),
        }
    }
    text
}

fn as_repr(character: char, text: &mut String) {
    if character.is_control() || character.is_whitespace() {
        as_ascii(character, text);
    } else {
        text.push(character);
    }
}

/// As in the id that pytest makes of a parameter.
fn as_ascii(character: char, text: &mut String) {
    let _ = match u32::from(character) {
        code @ ..0x100 => write!(text, "\\x{code:02x}"),
        code @ ..0x1_0000 => write!(text, "\\u{code:04x}"),
        code => write!(text, "\\U{code:08x}"),
    };
}

fn as_bytes(character: char, text: &mut String) {
    for byte in character.encode_utf8(&mut [0; 4]).bytes() {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

fn as_json(character: char, text: &mut String) {
    for unit in character.encode_utf16(&mut [0; 2]) {
        let _ = write!(text, "\\u{unit:04x}");
    }
}
