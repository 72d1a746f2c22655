//! Finds secrets in a text, and the pieces of them that would give too much away.
//!
//! Not every piece can be masked, since a secret may have ordinary words, a path or a host's name in it.

use std::collections::HashMap;
use std::ops::Range;

use super::spelling::Stripped;

/// The shortest piece that is looked for, and so the length of the index's keys.
const KEY_BYTES: usize = 4;
/// How many places with one key are indexed for each secret. Only a repetitive secret has more.
const MAX_PLACES: usize = 8;
/// A piece from the middle of a secret is masked from this length, if a cut is next to it.
const MIN_MIDDLE_BYTES: usize = 8;
/// So many letters and digits in a row are taken to be random, as those of a token are.
const MIN_RANDOM_BYTES: usize = 20;
/// This much of them is masked anywhere. pytest's diff of two similar strings shows as much.
const MIN_RANDOM_PIECE_BYTES: usize = 10;
/// This much of any secret is masked anywhere.
const MIN_LONG_PIECE_BYTES: usize = 64;
/// How pytest and this program mark a cut: as seen from the text before it, and from the text after it.
const CUTS: [(&str, &str); 3] = [("...", "..."), ("…", "…"), ("\n[...", "...]\n")];

/// How far back the start of a line is looked for. pytest's diffs that cut a string are shorter.
const MAX_DIFF_LINE_BYTES: usize = 200;

type Key = [u8; KEY_BYTES];

#[derive(Clone)]
struct Secret {
    text: String,
    label: String,
    random: Vec<Range<usize>>,
}

#[derive(Clone, Default)]
pub(super) struct Finder {
    secrets: Vec<Secret>,
    /// For each key, the secrets that have it, with its offset in them.
    places: HashMap<Key, Vec<(usize, usize)>>,
    /// Whether any key has this [`bucket`]. Most of a text is ruled out without a lookup.
    buckets: Vec<bool>,
}

impl Finder {
    /// `text` is stripped already. `label` is returned with each find.
    pub(super) fn add(&mut self, text: String, label: &str) {
        let index = self.secrets.len();
        self.buckets.resize(1 << u16::BITS, false);
        for (offset, &key) in text.as_bytes().array_windows().enumerate() {
            self.buckets[bucket(key)] = true;
            let places = self.places.entry(key).or_default();
            if places.iter().rev().take_while(|place| place.0 == index).count() < MAX_PLACES {
                places.push((index, offset));
            }
        }
        let mut random = Vec::new();
        let mut start = 0;
        for word in text.as_bytes().split(|byte| !byte.is_ascii_alphanumeric()) {
            if word.len() >= MIN_RANDOM_BYTES {
                random.push(start..start + word.len());
            }
            start += word.len() + 1;
        }
        self.secrets.push(Secret { text, label: label.into(), random });
    }

    /// The ranges of `original` to mask, by their starts. They may overlap.
    pub(super) fn find(&self, original: &str) -> Vec<(Range<usize>, &str)> {
        if self.secrets.is_empty() {
            return Vec::new();
        }
        let stripped = Stripped::of(original);
        let text = stripped.text.as_bytes();
        let mut found = Vec::new();
        for secret in self.secrets.iter().filter(|secret| secret.text.len() < KEY_BYTES) {
            let starts = stripped.text.match_indices(&secret.text).map(|(start, _)| start);
            found.extend(starts.map(|start| (start..start + secret.text.len(), secret)));
        }
        let mut at = 0;
        while let Some(key) = text[at..].first_chunk() {
            let mut next = at + 1;
            let places = if self.buckets[bucket(*key)] { self.places.get(key) } else { None };
            for &(index, offset) in places.into_iter().flatten() {
                let secret = &self.secrets[index];
                if let Some(range) = secret.telling_piece(offset, text, at) {
                    next = next.max(range.end + 1 - KEY_BYTES);
                    found.push((range, secret));
                }
            }
            at = next;
        }
        // Of two that start together, the longer one gives the label.
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        found.into_iter().map(|(range, secret)| (stripped.locate(range), &*secret.label)).collect()
    }
}

impl Secret {
    /// The secret from `offset` on agrees with `text` from `at` on. Returns as much of `text` around
    /// there as agrees, if that has to be masked.
    fn telling_piece(&self, offset: usize, text: &[u8], at: usize) -> Option<Range<usize>> {
        let secret = self.text.as_bytes();
        let agrees = |(ours, theirs): &(&u8, &u8)| ours == theirs;
        let backwards = secret[..offset].iter().rev().zip(text[..at].iter().rev());
        let before = backwards.take_while(agrees).count();
        let after = secret[offset..].iter().zip(&text[at..]).take_while(agrees).count();
        let piece = offset - before..offset + after;
        let range = at - before..at + after;

        // A piece that ends in a dot has taken that from the mark of the cut.
        let is_dot = |byte: &&u8| **byte == b'.';
        let inner_end = range.end - secret[piece.clone()].iter().rev().take_while(is_dot).count();
        let inner_start = range.start + secret[piece.clone()].iter().take_while(is_dot).count();
        let (starts_line, ends_line) = cuts_at_line_ends(text, &range);
        let precedes_cut =
            ends_line || CUTS.iter().any(|cut| text[inner_end..].starts_with(cut.0.as_bytes()));
        let follows_cut =
            starts_line || CUTS.iter().any(|cut| text[..inner_start].ends_with(cut.1.as_bytes()));
        let has_random_part = |word: &Range<usize>| {
            (word.start.max(piece.start)..word.end.min(piece.end)).len() >= MIN_RANDOM_PIECE_BYTES
        };
        let is_telling = piece.len() >= secret.len().min(MIN_LONG_PIECE_BYTES)
            || (precedes_cut && piece.start == 0)
            || (follows_cut && piece.end == secret.len())
            || ((precedes_cut || follows_cut) && piece.len() >= MIN_MIDDLE_BYTES)
            || (piece.len() >= MIN_RANDOM_PIECE_BYTES && self.random.iter().any(has_random_part));
        if is_telling { Some(range) } else { None }
    }
}

/// pytest leaves no mark where it wraps a string after a space, or where a diff omits what two strings
/// share. Returns whether the text may have been cut so before `piece`, and whether after it.
fn cuts_at_line_ends(text: &[u8], piece: &Range<usize>) -> (bool, bool) {
    let before = &text[piece.start.saturating_sub(MAX_DIFF_LINE_BYTES)..piece.start];
    let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let margin = &line[..line.iter().take_while(|byte| b" E+-".contains(byte)).count()];
    let is_diff = margin.windows(2).any(|pair| pair == b"+ " || pair == b"- ");
    let is_at_end = matches!(text.get(piece.end), None | Some(b'\n'));
    (
        margin == line && (is_diff || text[piece.start] == b' '),
        is_at_end && (is_diff || text[piece.end - 1] == b' '),
    )
}

/// Fibonacci hashing, to 16 bits.
fn bucket(key: Key) -> usize {
    (u32::from_le_bytes(key).wrapping_mul(0x9e37_79b9) >> u16::BITS) as usize
}
