//! Filters that select paths by pattern or by regular expression.

mod below;
mod matcher;
mod pattern;

use regex_automata::meta::{BuildError, Regex};

use self::below::{Search, Undecided};
use self::matcher::Matcher;
use crate::answer::File;

/// Why a filter cannot be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pattern is invalid.
    #[error("bad pattern `{pattern}`: {problem}")]
    #[non_exhaustive]
    Pattern {
        /// The text as it was given.
        pattern: String,
        /// What is wrong with the text.
        problem: String,
    },
    /// A regular expression does not parse.
    #[error("bad regular expression `{regex}`: {problem}")]
    #[non_exhaustive]
    Regex {
        /// The text as it was given.
        regex: String,
        /// What is wrong with the text.
        problem: String,
    },
    /// The patterns together would take more than 10 MiB to match.
    #[error("the patterns are too many or too long")]
    TooLarge,
}

/// Matches paths, written from the repository's root, as a GitHub workflow's `paths:` does.
///
/// | syntax | meaning |
/// |---|---|
/// | `*` | any characters but `/` |
/// | `**` | any characters; `**/` may also match nothing |
/// | `?`, `+` | zero or one, and one or more, of the character before |
/// | `[a-z0]` | one of these letters or digits |
/// | `\` | makes the next character literal |
/// | `!` at the start | excludes the paths that match |
///
/// A pattern must match a whole path, and the last pattern that matches decides.
#[derive(Clone, Debug)]
pub struct Filter {
    patterns: Vec<String>,
    matcher: Matcher,
    regex: Option<(String, Regex)>,
}

impl Filter {
    /// Compiles a filter from patterns. An empty list matches nothing.
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let patterns: Vec<String> = patterns.into_iter().map(|text| text.as_ref().into()).collect();
        Ok(Self { matcher: Matcher::new(&patterns)?, patterns, regex: None })
    }

    /// A filter of one regular expression, which may match anywhere in a path, as for `grep -E`.
    pub fn regex(regex: &str) -> Result<Self, Error> {
        Self::new([""; 0])?.or_regex(regex)
    }

    /// Adds a regular expression, as in [`Self::regex`], for the paths that no pattern matches.
    pub fn or_regex(self, regex: &str) -> Result<Self, Error> {
        let bad = |problem| Error::Regex { regex: regex.into(), problem };
        // A YAML block scalar ends in a line break, with which no ordinary path would match.
        if regex.contains('\n') && !regex.starts_with("(?x)") {
            return Err(bad("it has a line break; start it with `(?x)` to ignore those".into()));
        }
        let matcher = Regex::new(regex).map_err(|error| bad(syntax_problem(&error)))?;
        Ok(Self { regex: Some((regex.into(), matcher)), ..self })
    }

    /// Whether the filter selects `path`.
    pub fn matches(&self, path: &str) -> bool {
        self.rule_for(path).is_some()
    }

    /// The pattern or regular expression that selects a changed file by its new or its old path.
    /// A submodule is selected if any path below it could be.
    pub fn rule_matching(&self, file: &File) -> Option<&str> {
        if file.is_submodule {
            file.paths().find_map(|path| self.rule_below(path))
        } else {
            file.paths().find_map(|path| self.rule_for(path))
        }
    }

    /// Warnings about patterns that are valid but probably mistaken, such as `./src/`.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |text| Some(format!("the pattern `{text}` {}", pattern::mistake(text)?));
        let mut warnings: Vec<_> =
            self.patterns.iter().map(String::as_str).filter_map(warning).collect();
        let only_excludes = self.patterns.iter().all(|text| text.starts_with('!'));
        if only_excludes && !self.patterns.is_empty() && self.regex.is_none() {
            warnings.push("`!` patterns alone match no file: put `**` before them".into());
        }
        if let Some((regex, _)) = &self.regex {
            let mistake = pattern::mistake_in_regex(regex);
            warnings.extend(mistake.map(|why| format!("the regex `{regex}` {why}")));
        }
        warnings
    }

    fn rule_below(&self, submodule: &str) -> Option<&str> {
        let regex = self.regex.as_ref().map(|(text, _)| text.as_str());
        let found =
            Search::new(&self.patterns, regex).and_then(|mut search| search.rule_below(submodule));
        // In doubt, any rule that selects paths may select one of these.
        found.unwrap_or_else(|Undecided| {
            let mut patterns = self.patterns.iter().map(String::as_str);
            regex.or_else(|| patterns.find(|text| !text.starts_with('!')))
        })
    }

    fn rule_for(&self, path: &str) -> Option<&str> {
        if let Some(index) = self.matcher.last_matching(path) {
            let pattern = self.patterns[index].as_str();
            return if pattern.starts_with('!') { None } else { Some(pattern) };
        }
        let (regex, matcher) = self.regex.as_ref()?;
        if matcher.is_match(path) { Some(regex) } else { None }
    }
}

/// Takes the last line of a regex syntax error. The lines before it only point at the position.
fn syntax_problem(error: &BuildError) -> String {
    let text = error.syntax_error().map_or_else(|| "it is too large".into(), ToString::to_string);
    text.lines().last().unwrap_or_default().trim_start_matches("error: ").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Status;

    fn submodule(path: &str) -> File {
        File { path: path.into(), status: Status::Modified, is_submodule: true, is_link: false }
    }

    #[test]
    fn a_submodule_is_selected_if_a_path_below_it_could_be() {
        for (patterns, expected) in [
            ("ext/lib", Some("ext/lib")),
            ("ext/lib/**", Some("ext/lib/**")),
            ("ext/lib/include/gemm.h", Some("ext/lib/include/gemm.h")),
            ("ext/**/*.h", Some("ext/**/*.h")),
            ("**.py !**/test_*.py", Some("**.py")),
            ("ext/* !**/*.md", Some("ext/*")),
            ("ext/** !ext/lib", Some("ext/**")),
            ("ext/** !ext/lib/*", Some("ext/**")),
            ("** !ext/** ext/lib/src/**", Some("ext/lib/src/**")),
            ("*.py src/** ext/lib2/** ext/*.h", None),
            ("** !ext/**", None),
            ("** !ext/lib/**", None),
            ("**/*.py !ext/**/*.py", None),
            ("", None),
        ] {
            let filter = Filter::new(patterns.split_whitespace()).unwrap();
            assert_eq!(filter.rule_matching(&submodule("ext/lib")), expected, "{patterns}");
        }
    }

    #[test]
    fn a_regular_expression_is_tried_below_a_submodule_too() {
        for (regex, expected) in [
            (r"\.h$", true),
            ("^ext/lib$", true),
            ("^ext/lib/include/", true),
            (r"\bgemm\b", true),
            ("^(src|ext/other)/", false),
            ("(?x) ^src/ # our own code", false),
        ] {
            let filter = Filter::regex(regex).unwrap();
            assert_eq!(filter.rule_matching(&submodule("ext/lib")).is_some(), expected, "{regex}");
        }
        let excluded = Filter::new(["!ext/**"]).unwrap().or_regex(r"\.h$").unwrap();
        assert_eq!(excluded.rule_matching(&submodule("ext/lib")), None);
    }

    #[test]
    fn no_submodule_is_passed_over_that_could_hold_a_selected_path() {
        const PARTS: [&str; 8] = ["a", "b", "/", "*", "**", "**/", "a?", "[ab]+"];
        let mut random = fastrand::Rng::with_seed(5);
        let mut text = |parts: &[&'static str]| -> String {
            (0..random.usize(1..5)).map(|_| random.choice(parts).copied().unwrap()).collect()
        };
        let mut passed_over = 0;
        for _ in 0..200 {
            let patterns = ["", "!", "", "!"].map(|sign| format!("{sign}{}", text(&PARTS)));
            let filter = Filter::new(&patterns).unwrap();
            if filter.rule_matching(&submodule("a")).is_none() {
                passed_over += 1;
                for path in (0..50).map(|_| format!("a/{}", text(&["a", "b", "a/b", "b/a"]))) {
                    assert!(!filter.matches(&path), "{patterns:?} selects {path}");
                }
            }
        }
        assert!(passed_over > 20, "{passed_over}");
    }
}
