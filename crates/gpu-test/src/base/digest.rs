//! Short digests: for the names of cache entries and artifacts, and to tell whether something has changed.

use ring::digest::{Context, SHA256};

/// Returns 16 hexadecimal digits. They are the same on every machine and in every release, since
/// other jobs look entries up by them.
pub(crate) fn short(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(part.as_ref());
        hash.update(&[0]);
    }
    hex::encode(&hash.finish().as_ref()[..8])
}

/// Returns 6 hexadecimal digits. That tells whether something has changed, and is too little to
/// find it from if it is a secret.
pub(crate) fn brief(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    short(parts)[..6].into()
}

/// Two digits for a value that is `masked` in logs, and shorter than any token. It may be a password, which
/// more digits would help to guess, or a setting whose name only looks like a secret's.
pub(crate) fn of_short_secret(value: &str, masked: &str) -> Option<String> {
    const SHORTEST_CREDENTIAL: usize = 20;
    (value.len() < SHORTEST_CREDENTIAL && masked != value).then(|| brief([value])[..2].into())
}
