//! The crate's errors, and the classification of git's own messages.

use std::io;
use std::path::PathBuf;

/// The first version to speak version 2 of git's protocol.
pub(crate) const OLDEST_GIT: (u32, u32) = (2, 18);

/// Why a git call failed. Each `message` is git's own, without progress lines or secrets.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants say what their fields hold")]
pub enum Error {
    /// There is no `git` on `PATH`.
    #[error("git is not installed, or is not on PATH")]
    NotInstalled,
    /// The git on `PATH` has this version, which lacks what is needed.
    #[error("git {version} is too old: {}.{} or later is needed", OLDEST_GIT.0, OLDEST_GIT.1)]
    #[non_exhaustive]
    TooOld { version: String },
    /// Git could not be started in this directory, or a file could not be written there.
    #[error("cannot run git in {}", directory.display())]
    #[non_exhaustive]
    Io { directory: PathBuf, source: io::Error },
    /// The server needs credentials, or rejected the ones given.
    #[error("authentication failed: the server denied access\n{message}")]
    #[non_exhaustive]
    Denied { message: String },
    /// The server has no such repository, or hides it from these credentials.
    #[error("the repository was not found\n{message}")]
    #[non_exhaustive]
    NoRepository { message: String },
    /// The server has no such ref or commit, or does not hand it out.
    #[error("the server has no such ref or commit\n{message}")]
    #[non_exhaustive]
    UnknownRef { message: String },
    /// Every attempt at a transfer failed with a temporary error.
    #[error("gave up after {attempts} attempt{}\n{message}", if *attempts == 1 { "" } else { "s" })]
    #[non_exhaustive]
    Transient { attempts: u32, message: String },
    /// Any other failure of `git <command>`. A signal leaves no exit `code`.
    #[error("`git {command}` failed\n{message}")]
    #[non_exhaustive]
    Failed { command: String, code: Option<i32>, message: String },
}

/// The kind of failure of a transfer, which decides whether it is retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    Denied,
    NoRepository,
    UnknownRef,
    /// A problem on this machine, which a retry would not fix.
    Local,
    Redirected,
    Transient,
}

/// Phrases of git's messages, by the kind of failure. The first match decides. Every phrase
/// contains a space, so that no ref name or URL in a message can match one.
const PHRASES: &[(FailureKind, &[&str])] = &[
    (FailureKind::Transient, &["rate limit"]),
    (
        FailureKind::Denied,
        &[
            "could not read username",
            "could not read password",
            "authentication failed",
            "access denied",
            "permission denied (",
            "permission denied, please",
            "git credentials for ",
            "authorization error",
            "authentication required",
        ],
    ),
    (
        FailureKind::NoRepository,
        &[
            "' not found",
            "repository not found",
            "does not appear to be a git repository",
            "is this a git repository?",
            "repository not exported",
        ],
    ),
    (
        FailureKind::UnknownRef,
        &[
            "couldn't find remote ref",
            "not our ref",
            "no such remote ref",
            "unadvertised object",
            "invalid refspec",
        ],
    ),
    (
        FailureKind::Local,
        &[
            "no space left",
            "disk quota exceeded",
            "read-only file system",
            ": permission denied",
            "not a git repository",
            "is not a git command",
            "dubious ownership",
            "unsafe repository",
            ".lock': file exists",
            "is corrupt",
            "bad object",
            "unresolved delta",
            "all necessary objects",
            "cannot read existing object",
            "bad config",
            "usage: git",
            "' not allowed",
            "unable to find remote helper",
            "cannot run ssh",
            "url rejected",
            "bad/illegal format",
            "certificate problem",
            "certificate verification failed",
            "host key verification failed",
            "does not support shallow",
            "mismatched algorithms",
            "object does not exist",
        ],
    ),
];

impl FailureKind {
    /// Classifies git's message. Networks fail in too many ways to list, so any failure that is not
    /// known to be permanent counts as transient.
    pub(crate) fn of(message: &str) -> Self {
        let message = message.to_ascii_lowercase();
        let by_phrase =
            PHRASES.iter().find(|(_, all)| all.iter().any(|phrase| message.contains(phrase)));
        match (http_status(&message), by_phrase) {
            (Some(408 | 429 | 500..), _) | (None, None) => Self::Transient,
            (Some(301..=308), _) => Self::Redirected,
            (_, Some((kind, _))) => *kind,
            (Some(401 | 403 | 407), None) => Self::Denied,
            (Some(404 | 410), None) => Self::NoRepository,
            (Some(_), None) => Self::Transient,
        }
    }
}

fn http_status(message: &str) -> Option<u16> {
    ["returned error: ", "rpc failed; http "]
        .iter()
        .find_map(|prefix| message.split_once(prefix)?.1.get(..3)?.parse().ok())
}

/// The last lines of git's stderr, less progress meters and the list of refs fetched.
pub(crate) fn error_lines(stderr: &[u8]) -> String {
    const LINES: usize = 12;
    const NOISE: &[&str] = &[
        "notice: ",
        "Fetching reference ",
        "% (",
        " objects: ",
        "remote: Total ",
        " * [new ",
        " * branch ",
    ];
    let text = String::from_utf8_lossy(stderr);
    let mut lines: Vec<&str> = text
        .split(['\r', '\n'])
        .map(without_meter)
        .filter(|line| !line.trim().is_empty() && !NOISE.iter().any(|noise| line.contains(noise)))
        .map(str::trim_end)
        .collect();
    lines.dedup();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}

/// Removes an unfinished progress meter from before an error that git wrote on the same line.
fn without_meter(line: &str) -> &str {
    let start = line.find("fatal: ").or(line.find("error: ")).unwrap_or(0);
    if line[..start].contains("% (") { &line[start..] } else { line }
}

#[cfg(test)]
mod tests {
    use super::FailureKind::{self, Denied, Local, NoRepository, Transient, UnknownRef};

    #[test]
    fn only_temporary_failures_are_transient() {
        let status =
            |code| format!("unable to access 'h': The requested URL returned error: {code}");
        for (message, expected) in [
            ("fatal: could not read Username for 'h': terminal prompts disabled", Denied),
            ("git@h: Permission denied (publickey).", Denied),
            (&status(403), Denied),
            (&format!("remote: API rate limit exceeded\n{}", status(403)), Transient),
            (&status(429), Transient),
            (&format!("remote: backend 'b' not found\n{}", status(502)), Transient),
            ("error: RPC failed; HTTP 503 curl 22", Transient),
            ("error: RPC failed; HTTP 404 curl 22", NoRepository),
            ("fatal: repository 'http://h/503/' not found", NoRepository),
            ("fatal: couldn't find remote ref refs/heads/403", UnknownRef),
            ("fatal: remote error: upload-pack: not our ref 1234", UnknownRef),
            ("unable to access 'http://h:404/': Recv failure: Connection reset by peer", Transient),
            ("fatal: early EOF\nfatal: index-pack failed", Transient),
            ("fatal: write error: No space left on device\nfatal: index-pack failed", Local),
        ] {
            assert_eq!(FailureKind::of(message), expected, "{message}");
        }
    }
}
