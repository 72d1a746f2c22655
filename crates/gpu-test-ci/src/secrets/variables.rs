//! The secrets that environment variables hold.

use percent_encoding::percent_decode_str;

use super::MIN_SECRET_BYTES;

/// Buildkite's list of the variables that it masks, as in `*_TOKEN,DB_URL`.
pub(super) const REDACTED_NAMES: &str = "BUILDKITE_REDACTED_VARS";

/// People choose passwords, and choose short ones.
const MIN_PASSWORD_BYTES: usize = 6;
/// A shorter value of a variable such as `DB_AUTH` is more likely the name of a method.
const MIN_GENERATED_BYTES: usize = 16;
/// A longer user name in a URL is taken for a token.
const MAX_USER_BYTES: usize = 15;

/// The variables with this program's upload credentials. They are masked whatever their length.
const UPLOAD_CREDENTIALS: [&str; 4] =
    ["CODECOV_TOKEN", "INPUT_CODECOV-TOKEN", "FLAGCICD_TOKEN", "FLAGCICD_USER_ID"];

/// The variables of CI hosts whose names look secret, and whose values are public.
const PUBLIC: [&str; 8] = [
    "BITBUCKET_PROJECT_KEY",
    "BUILDKITE_GROUP_KEY",
    "BUILDKITE_STEP_KEY",
    "CI_RUNNER_SHORT_TOKEN",
    "GITHUB_SECRET_SOURCE",
    "SLURM_WCKEY",
    "SYSTEM_ENABLEACCESSTOKEN",
    "VSTS_SECRET_VARIABLES",
];

/// Whether a variable is meant for this program alone, and must not reach the commands it starts.
#[doc(hidden)]
pub fn is_withheld(name: &str) -> bool {
    ["GPU_TEST_TOKEN", "INPUT_TOKEN"].contains(&name)
        || UPLOAD_CREDENTIALS.contains(&name)
        || (name.starts_with("ACTIONS_") && name.ends_with("_TOKEN"))
}

/// If a variable's name suggests a secret, returns the length from which its value is masked.
/// `HF_TOKEN` and `PGPASSWORD` do, but `TOKENIZERS_PARALLELISM` and `KEYBOARD` do not.
///
/// `redacted` is the value of [`REDACTED_NAMES`].
pub(super) fn shortest_secret(name: &str, redacted: &str) -> Option<usize> {
    let name = name.to_ascii_uppercase();
    let words = || name.split(|c: char| !c.is_ascii_alphabetic());
    let has_word_ending_in = |endings: &[&str]| {
        let mut singular = words().map(|word| word.strip_suffix('S').unwrap_or(word));
        singular.any(|word| endings.iter().any(|ending| word.ends_with(ending)))
    };
    let is_redacted = |pattern: &str| match pattern.trim().split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => !name.is_empty() && name == pattern.trim(),
    };
    // These also end harmless words, as in `BYPASS`. And `PWD` alone is the current folder.
    let is_abbreviation =
        |word: &str| ["PASS", "PWD", "PSW", "PAT", "JWT", "CREDS"].contains(&word) && name != "PWD";

    if PUBLIC.contains(&name.as_str()) {
        None
    } else if UPLOAD_CREDENTIALS.contains(&name.as_str()) {
        Some(1)
    } else if has_word_ending_in(&["PASSWORD", "PASSWD", "PASSPHRASE"])
        || redacted.split(',').any(is_redacted)
    {
        Some(MIN_PASSWORD_BYTES)
    } else if has_word_ending_in(&["TOKEN", "SECRET", "KEY", "CREDENTIAL"])
        || words().next_back().is_some_and(is_abbreviation)
    {
        Some(MIN_SECRET_BYTES)
    } else if has_word_ending_in(&["WEBHOOK"])
        || words()
            .next_back()
            .is_some_and(|word| ["AUTH", "AUTHORIZATION", "COOKIE"].contains(&word))
    {
        Some(MIN_GENERATED_BYTES)
    } else {
        None
    }
}

/// The passwords and tokens of the URLs and connection strings in `value`, both as they are written and
/// decoded. A password that is too short to mask everywhere comes with its user's name.
pub(super) fn credentials_in(value: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (name, written) in value.split(['?', '&', ';', ' ']).filter_map(|it| it.split_once('=')) {
        let shortest = shortest_secret(name, "");
        let is_password = shortest == Some(MIN_PASSWORD_BYTES);
        if shortest.is_some_and(|it| written.len() >= it) && (is_password || value.contains("://"))
        {
            found.extend([written.into(), percent_decode_str(written).decode_utf8_lossy().into()]);
        }
    }
    for login in value.split("://").skip(1).filter_map(login_of) {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if user.len() > MAX_USER_BYTES {
            found.push(user.to_owned());
        }
        let decoded = percent_decode_str(password).decode_utf8_lossy();
        if decoded.len() >= MIN_PASSWORD_BYTES {
            found.extend([password.to_owned(), decoded.into_owned()]);
        } else if !password.is_empty() {
            found.push(format!("{login}@"));
        }
    }
    found
}

/// What stands before the host's `@`. People do not always encode a password's own `/` or `@`.
fn login_of(after_scheme: &str) -> Option<&str> {
    let url = after_scheme.split(char::is_whitespace).next()?;
    let first = url.find('@')?;
    let host_end = url[first..].find('/').map_or(url.len(), |length| first + length);
    let login = &url[..url[..host_end].rfind('@')?];
    // In `host/a@b` and `host:80/a@b`, the `@` is in the path.
    let is_in_path = login.split_once('/').is_some_and(|(host, _)| {
        host.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok())
    });
    if is_in_path { None } else { Some(login) }
}
