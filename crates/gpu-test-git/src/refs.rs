//! Commit ids and lists of refs, as git prints them.

/// Whether `text` is a full SHA-1 or SHA-256 id.
pub fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Parses the output of `git ls-remote` into `(value, name)` pairs.
pub fn parse_refs(listing: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(listing);
    let pairs = text.lines().filter_map(|line| line.split_once('\t'));
    pairs.map(|(value, name)| (value.into(), name.into())).collect()
}
