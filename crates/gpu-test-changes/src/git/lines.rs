//! The lines of the checked-out files that differ from a commit.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use gpu_test_git::Git;

use super::diff::RENAMES;
use crate::answer::Unknown;

/// Arguments that give a patch with no context lines, whatever the user's settings.
const PLAIN_PATCH: [&str; 9] = [
    "diff",
    "--unified=0",
    "--inter-hunk-context=0",
    "--text",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-prefix",
    "--ignore-submodules",
];

/// Lists the added and modified lines of each file that matches `glob`. If `to` is `None`, compares
/// with the working tree, where every line of an untracked file counts as added.
pub(super) async fn added(
    git: &Git,
    from: &str,
    to: Option<&str>,
    glob: &str,
) -> Result<BTreeMap<PathBuf, Vec<u32>>, Unknown> {
    let root = PathBuf::from(git.text(["rev-parse", "--show-toplevel"]).await?);
    let git = git.at(&root).env("GIT_DIFF_OPTS", "");
    let files = ["--", &format!(":(glob){glob}")];
    let patch = git.run([&PLAIN_PATCH[..], &RENAMES, &[from], to.as_slice(), &files].concat());
    let mut lines = parse(&String::from_utf8_lossy(&patch.await?))
        .ok_or_else(|| Unknown("git's patch cannot be understood".into()))?;

    if to.is_none() {
        let untracked = ["ls-files", "-z", "--others", "--exclude-standard"];
        for path in git.text([&untracked[..], &files].concat()).await?.split_terminator('\0') {
            let text = fs::read(root.join(path)).unwrap_or_default();
            let numbers = (1..).zip(text.split_inclusive(|&byte| byte == b'\n'));
            lines.insert(path.into(), numbers.map(|(number, _)| number).collect());
        }
    }
    lines.retain(|_, numbers| !numbers.is_empty());
    Ok(lines.into_iter().map(|(path, numbers)| (root.join(path), numbers)).collect())
}

fn parse(patch: &str) -> Option<BTreeMap<String, Vec<u32>>> {
    let mut files: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    // `None` while in a file's header. After it, `+++` is an added line that starts with `++`.
    let mut path = None;
    for line in patch.split('\n') {
        if line.starts_with("diff --git ") {
            path = None;
        } else if let (None, Some(name)) = (&path, line.strip_prefix("+++ ")) {
            path = Some(unquoted(name.trim_end_matches('\t'))?);
        } else if let Some(hunk) = line.strip_prefix("@@ ") {
            let range = hunk.split(' ').nth(1)?.strip_prefix('+')?;
            let (start, count) = range.split_once(',').unwrap_or((range, "1"));
            let numbers = (start.parse::<u32>().ok()?..).take(count.parse().ok()?);
            files.entry(path.clone()?).or_default().extend(numbers);
        }
    }
    Some(files)
}

/// Git writes an unusual name as a C string.
fn unquoted(name: &str) -> Option<String> {
    let Some(quoted) = name.strip_prefix('"') else { return Some(name.into()) };
    let mut rest = quoted.strip_suffix('"')?;
    let mut bytes = Vec::new();
    while let Some((plain, escape)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let (byte, length) = match "abtnvfr\"\\".find(escape.chars().next()?) {
            Some(index) => (b"\x07\x08\t\n\x0b\x0c\r\"\\"[index], 1),
            None => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
        };
        bytes.push(byte);
        rest = &escape[length..];
    }
    bytes.extend(rest.bytes());
    Some(String::from_utf8_lossy(&bytes).into())
}
