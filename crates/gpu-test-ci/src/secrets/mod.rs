//! Which values are secret, and masking them.

mod declared;
mod finder;
mod spelling;
mod variables;

use std::borrow::Cow;
use std::collections::HashSet;

pub use self::declared::declared_secrets;
use self::finder::Finder;
pub use self::variables::is_withheld;

/// Masking a shorter value, such as `1` or `true`, would ruin the log. So that is done only for a value
/// that is sure to be secret.
#[doc(hidden)]
pub const MIN_SECRET_BYTES: usize = 8;

/// Values that must not appear in a log or a report.
#[derive(Clone, Default)]
pub struct Secrets {
    known: HashSet<String>,
    finder: Finder,
    /// How many values [`Self::add`] has been given.
    unnamed: usize,
}

impl Secrets {
    /// Collects the values of the variables whose names say token, secret, password, key or the like,
    /// the password of any URL, and the credentials for Codecov and FlagCICD.
    ///
    /// A value of several lines is masked line by line, since output arrives that way.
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
    pub fn add_environment<N, V>(&mut self, variables: impl IntoIterator<Item = (N, V)>)
    where
        N: AsRef<str>,
        V: AsRef<str>,
    {
        let variables: Vec<_> = variables.into_iter().collect();
        let pairs = || variables.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        let redacted = pairs().find(|&(name, _)| name == variables::REDACTED_NAMES);
        let redacted = redacted.map_or("", |(_, patterns)| patterns);
        for (name, value) in pairs() {
            if let Some(shortest) = variables::shortest_secret(name, redacted) {
                self.insert(value, shortest, name);
            }
            for login in variables::credentials_in(value) {
                self.insert(&login, 1, name);
            }
        }
    }

    /// Adds a value that is known to be secret, however short it is.
    pub fn add(&mut self, value: &str) {
        if !self.known.contains(value.trim()) {
            self.unnamed += 1;
            self.insert(value, 1, &self.unnamed.to_string());
        }
    }

    fn insert(&mut self, value: &str, shortest: usize, label: &str) {
        // Each program has its own way to print a byte that is not UTF-8.
        let parts = value.split(['\n', char::REPLACEMENT_CHARACTER]).chain([value]).map(str::trim);
        for part in parts.filter(|part| part.len() >= shortest) {
            if self.known.insert(part.into()) {
                for spelling in spelling::all_of(part) {
                    self.finder.add(spelling, label);
                }
            }
        }
    }

    /// Replaces each secret in `text` with `***`, also where it is quoted, escaped, percent-encoded,
    /// broken up by colour codes, or cut short at a `...`.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.replace(text, |_| "***".into())
    }

    /// As [`Self::mask`], but writes `***NAME***` with the variable's name, so that two ids which differ
    /// in their secrets still differ. A value that has no name gets a number.
    #[doc(hidden)]
    pub fn mask_id<'a>(&self, id: &'a str) -> Cow<'a, str> {
        self.replace(id, |label| format!("***{label}***"))
    }

    fn replace<'a>(&self, text: &'a str, mask: fn(&str) -> String) -> Cow<'a, str> {
        let found = self.finder.find(text);
        if found.is_empty() {
            return text.into();
        }
        let mut masked = String::new();
        let mut done = 0;
        for (range, label) in found {
            if range.start >= done {
                masked.push_str(&text[done..range.start]);
                masked.push_str(&mask(label));
            }
            done = done.max(range.end);
        }
        (masked + &text[done..]).into()
    }
}
