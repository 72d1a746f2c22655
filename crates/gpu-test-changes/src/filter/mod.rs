//! Which paths count.

mod matcher;
mod pattern;

use regex_automata::meta::{BuildError, Regex};

use self::matcher::Matcher;
use crate::File;

/// Why a filter cannot be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pattern is outside the grammar.
    #[error("bad pattern `{pattern}`: {problem}")]
    #[non_exhaustive]
    Pattern {
        /// As it was given.
        pattern: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A regular expression does not parse.
    #[error("bad regular expression `{regex}`: {problem}")]
    #[non_exhaustive]
    Regex {
        /// As it was given.
        regex: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The patterns together would take more than 10 MiB to match.
    #[error("the patterns are too many or too long")]
    TooLarge,
}

/// Tests paths, written from the repository's root, as GitHub's `paths:` does.
///
/// | | |
/// |---|---|
/// | `*` | any characters but `/` |
/// | `**` | any characters; `**/` may also match nothing |
/// | `?`, `+` | zero or one, and one or more, of the character before |
/// | `[a-z0]` | one of these letters or digits |
/// | `\` | makes the next character plain |
/// | `!` at the start | takes paths away |
///
/// A pattern matches a whole path, and the last pattern that matches decides.
#[derive(Clone, Debug)]
pub struct Filter {
    patterns: Vec<String>,
    matcher: Matcher,
    regex: Option<(String, Regex)>,
}

impl Filter {
    /// A filter of patterns. With none, it matches nothing.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let patterns: Vec<String> = patterns.into_iter().map(|it| it.as_ref().into()).collect();
        Ok(Self { matcher: Matcher::new(&patterns)?, patterns, regex: None })
    }

    /// A filter of one regular expression, which may match anywhere in a path, as for `grep -E`.
    pub fn regex(regex: &str) -> Result<Self, Error> {
        Self::new([""; 0])?.or_regex(regex)
    }

    /// Leaves the paths that no pattern matches to a regular expression, as in [`Self::regex`].
    pub fn or_regex(self, regex: &str) -> Result<Self, Error> {
        let bad = |problem| Error::Regex { regex: regex.into(), problem };
        // A YAML block ends in one, which no ordinary path would match.
        if regex.contains('\n') && !regex.starts_with("(?x)") {
            return Err(bad("it has a line break; start it with `(?x)` to ignore those".into()));
        }
        let matcher = Regex::new(regex).map_err(|error| bad(gist(&error)))?;
        Ok(Self { regex: Some((regex.into(), matcher)), ..self })
    }

    /// Whether a path counts.
    pub fn matches(&self, path: &str) -> bool {
        self.rule_for(path).is_some()
    }

    /// The pattern or regular expression that makes a changed file count, by either of its paths.
    pub fn rule_matching(&self, file: &File) -> Option<&str> {
        file.paths().find_map(|path| self.rule_for(path))
    }

    /// Sentences about patterns that are valid but can hardly be meant, such as `./src/`.
    pub fn warnings(&self) -> Vec<String> {
        let doubted = |text: &String| {
            let doubt = pattern::doubt(text)?;
            Some(format!("the pattern `{text}` {doubt}"))
        };
        let mut warnings: Vec<_> = self.patterns.iter().filter_map(doubted).collect();
        let only_takes_away = self.patterns.iter().all(|text| text.starts_with('!'));
        if only_takes_away && !self.patterns.is_empty() && self.regex.is_none() {
            warnings.push("`!` patterns alone match no file: put `**` before them".into());
        }
        warnings
    }

    fn rule_for(&self, path: &str) -> Option<&str> {
        if let Some(index) = self.matcher.last_matching(path) {
            let pattern = self.patterns[index].as_str();
            return (!pattern.starts_with('!')).then_some(pattern);
        }
        let (regex, matcher) = self.regex.as_ref()?;
        matcher.is_match(path).then_some(regex)
    }
}

/// A syntax error is a drawing of several lines, of which the last says what is wrong.
fn gist(error: &BuildError) -> String {
    let text = error.syntax_error().map_or_else(|| "it is too large".into(), ToString::to_string);
    text.lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}
