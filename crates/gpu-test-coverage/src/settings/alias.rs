//! One rule of `[paths]`: a glob for the start of a path, and what takes its place.

use std::fmt::Write;
use std::path::{MAIN_SEPARATOR, Path};

use regex_automata::meta::Regex;

use crate::paths::{is_absolute, real, with_slashes};

#[derive(Clone, Debug)]
pub(crate) struct Alias {
    /// The glob as the configuration spells it.
    pub(crate) pattern: String,
    prefix: Regex,
    /// The text that replaces the matched prefix. Ends with a slash.
    destination: String,
}

impl Alias {
    /// Compiles a rule. A relative `pattern` is resolved against `anchor`, if that is given.
    pub(super) fn new(
        pattern: &str,
        destination: &str,
        anchor: Option<&Path>,
    ) -> Result<Self, String> {
        let wrong = |entry: &str, why: &str| format!("`{entry}` in `[paths]` {why}");
        if destination.contains(['*', '?']) {
            return Err(wrong(destination, "comes first, so it must be a folder and no pattern"));
        }
        let mut glob = with_slashes(pattern).trim_end_matches('/').to_owned();
        if glob.ends_with('*') {
            return Err(wrong(pattern, "must not end with a wildcard"));
        }
        if let Some(anchor) = anchor
            && !glob.starts_with('*')
            && !is_absolute(&format!("{glob}/"))
        {
            let whole = real(&anchor.join(glob)).to_string_lossy().replace(MAIN_SEPARATOR, "/");
            glob = whole.trim_end_matches('/').into();
        }
        let prefix = regex_for(&glob).and_then(|regex| Regex::new(&regex).ok());
        Ok(Self {
            pattern: pattern.into(),
            prefix: prefix.ok_or_else(|| wrong(pattern, "is not a valid pattern"))?,
            destination: format!("{}/", with_slashes(destination).trim_end_matches('/')),
        })
    }

    /// Makes the rule `*/top` → `top`, which coverage.py adds under `relative_files` when it first
    /// sees a relative path in the folder `top`.
    pub(crate) fn implied(top: &str) -> Option<Self> {
        let literal: String = top.chars().map(escaped).collect();
        let prefix = Regex::new(&format!("^(?:.*/)?{literal}/")).ok()?;
        Some(Self { pattern: format!("*/{top}"), prefix, destination: format!("{top}/") })
    }

    pub(crate) fn apply(&self, path: &str) -> Option<String> {
        let rest = &path[self.prefix.find(path)?.end()..];
        Some(if self.destination == "./" { rest.into() } else { self.destination.clone() + rest })
    }
}

/// Translates one of coverage.py's globs into a regex for a path's prefix. Returns `None` if the
/// glob is invalid.
fn regex_for(glob: &str) -> Option<String> {
    let mut regex = "(?i)^".to_owned();
    for (index, part) in glob.split('/').enumerate() {
        if part == "**" || (part == "*" && index == 0) {
            regex.push_str("(?:.*/)?");
            continue;
        }
        let mut characters = part.chars();
        while let Some(character) = characters.next() {
            match character {
                '*' if characters.as_str().starts_with('*') => return None,
                '*' => regex.push_str("[^/]*"),
                '?' => regex.push_str("[^/]"),
                '[' => {
                    let (class, rest) = characters.as_str().split_once(']')?;
                    let _ = write!(regex, "[{class}]");
                    characters = rest.chars();
                }
                ']' => return None,
                other => regex.push_str(&escaped(other)),
            }
        }
        regex.push('/');
    }
    Some(regex)
}

fn escaped(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_replaces_whole_folders_at_the_start_of_a_path() {
        for (pattern, path, expected) in [
            ("/ci/*/pkg", "/ci/7/pkg/a.py", Some("src/a.py")),
            ("/ci/*/pkg", "/ci/7/8/pkg/a.py", None),
            ("/ci/**/pkg", "/ci/7/8/pkg/a.py", Some("src/a.py")),
            ("/ci/pkg", "/ci/pkg2/a.py", None),
            ("/ci/pkg", "/old/ci/pkg/a.py", None),
            ("*/site-packages", "/usr/lib/site-packages/a.py", Some("src/a.py")),
            (r"C:\ci\py3?\", "c:/CI/py39/a.py", Some("src/a.py")),
            ("/job[0-9]", "/job4/a.py", Some("src/a.py")),
            ("/a.b", "/axb/a.py", None),
        ] {
            let alias = Alias::new(pattern, "src/", None).unwrap();
            assert_eq!(alias.apply(path).as_deref(), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn the_current_folder_as_destination_leaves_a_bare_relative_path() {
        assert_eq!(Alias::new("/ci", ".", None).unwrap().apply("/ci/a.py").unwrap(), "a.py");
    }

    #[test]
    fn an_invalid_rule_is_refused_with_its_text() {
        for (pattern, destination, expected) in [
            ("/ci", "src/*", "`src/*` in `[paths]` comes first"),
            ("/ci/*/", "src", "`/ci/*/` in `[paths]` must not end with a wildcard"),
            ("/a**b/c", "src", "`/a**b/c` in `[paths]` is not a valid pattern"),
            ("/a[b", "src", "`/a[b` in `[paths]` is not a valid pattern"),
        ] {
            let error = Alias::new(pattern, destination, None).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
