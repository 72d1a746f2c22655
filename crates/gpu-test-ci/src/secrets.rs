//! Which environment variables are secret, and masking their values.

use std::borrow::Cow;
use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;

/// Masking a shorter value, such as `1` or `true`, would ruin the log.
const MIN_SECRET_BYTES: usize = 8;

/// The variables with this program's upload credentials. They are masked whatever their length.
const UPLOAD_CREDENTIALS: [&str; 4] =
    ["CODECOV_TOKEN", "INPUT_CODECOV-TOKEN", "FLAGCICD_TOKEN", "FLAGCICD_USER_ID"];

/// Whether a variable is meant for this program alone, and must not reach the commands it starts.
#[doc(hidden)]
pub fn is_withheld(name: &str) -> bool {
    name == "GPU_TEST_TOKEN"
        || UPLOAD_CREDENTIALS.contains(&name)
        || name.starts_with("INPUT_")
        || (name.starts_with("ACTIONS_") && name.ends_with("_TOKEN"))
}

/// Whether a variable's name suggests a secret. `HF_TOKEN` and `PGPASSWORD` do, but
/// `TOKENIZERS_PARALLELISM` and `KEYBOARD` do not.
fn is_secret_name(name: &str) -> bool {
    name.to_ascii_uppercase().split(|c: char| !c.is_ascii_alphabetic()).any(|word| {
        let word = word.strip_suffix('S').unwrap_or(word);
        ["TOKEN", "SECRET", "PASSWORD", "KEY"].iter().any(|ending| word.ends_with(ending))
    })
}

/// The strings to mask for a secret: each of its lines, and the whole.
fn forms(value: &str) -> impl Iterator<Item = &str> {
    value.lines().chain([value]).map(str::trim)
}

/// Values that must not appear in a log or a report.
#[derive(Clone, Default)]
pub struct Secrets {
    values: BTreeSet<String>,
    finder: Option<AhoCorasick>,
}

impl Secrets {
    /// Collects the values of 8 or more bytes whose names say token, secret, password or key, and
    /// the credentials for Codecov and FlagCICD.
    ///
    /// A value of several lines is masked line by line, since output arrives that way.
    ///
    /// # Panics
    ///
    /// If the values add up to gigabytes.
    pub fn in_environment<N, V>(variables: impl IntoIterator<Item = (N, V)>) -> Self
    where
        N: AsRef<str>,
        V: AsRef<str>,
    {
        let mut secrets = Self::default();
        secrets.add_environment(variables);
        secrets
    }

    /// Adds the secrets among further variables, by the rule of [`Self::in_environment`].
    ///
    /// # Panics
    ///
    /// If the values add up to gigabytes.
    pub fn add_environment<N, V>(&mut self, variables: impl IntoIterator<Item = (N, V)>)
    where
        N: AsRef<str>,
        V: AsRef<str>,
    {
        let mut values = Vec::new();
        for (name, value) in variables {
            let shortest = match name.as_ref() {
                name if UPLOAD_CREDENTIALS.contains(&name) => 1,
                name if is_secret_name(name) => MIN_SECRET_BYTES,
                _ => continue,
            };
            let forms = forms(value.as_ref());
            values.extend(forms.filter(|form| form.len() >= shortest).map(String::from));
        }
        self.insert(values);
    }

    /// Adds a value that is known to be secret, however short it is.
    ///
    /// # Panics
    ///
    /// If the values add up to gigabytes.
    pub fn add(&mut self, value: &str) {
        self.insert(forms(value).filter(|form| !form.is_empty()).map(String::from));
    }

    fn insert(&mut self, values: impl IntoIterator<Item = String>) {
        let known = self.values.len();
        self.values.extend(values);
        if self.values.len() > known {
            self.finder = Some(AhoCorasick::new(&self.values).expect("an environment is small"));
        }
    }

    /// Replaces each secret in `text` with `***`.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some(finder) = &self.finder else { return text.into() };
        let mut found: Vec<_> = finder.find_overlapping_iter(text).map(|hit| hit.range()).collect();
        if found.is_empty() {
            return text.into();
        }
        found.sort_by_key(|range| range.start);
        let mut masked = String::new();
        let mut done = 0;
        for range in found {
            if range.start >= done {
                masked.push_str(&text[done..range.start]);
                masked.push_str("***");
            }
            done = done.max(range.end);
        }
        (masked + &text[done..]).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_say_so_are_secret() {
        for name in ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "INPUT_CODECOV-TOKEN"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["TOKENIZERS_PARALLELISM", "PYTHON_KEYRING_BACKEND", "PATH"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn overlapping_secrets_leave_no_part_of_either() {
        let secrets = Secrets::in_environment([("A_KEY", "abcdefgh"), ("B_KEY", "efghijkl")]);
        assert_eq!(secrets.mask("<abcdefghijkl> <abcdefgh>"), "<***> <***>");
    }

    #[test]
    fn each_line_of_a_value_is_masked_and_short_values_are_not() {
        let secrets =
            Secrets::in_environment([("SSH_KEY", "first-line\r\nsecond-line\n"), ("KEY", "1")]);
        assert_eq!(secrets.mask("1 second-line"), "1 ***");
    }
}
