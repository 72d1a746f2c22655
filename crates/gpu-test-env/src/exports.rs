//! The variables and paths that a step exports through `$GITHUB_ENV` and `$GITHUB_PATH`.

use crate::error::Error;
use crate::system::LINE_END;
use crate::variable::check_value;

/// The variables and the `PATH` entries that a step exported for later steps.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Exports {
    /// From `$GITHUB_ENV`, in the order written.
    pub variables: Vec<(String, String)>,
    /// From `$GITHUB_PATH`, in the order written. Later entries go first on `PATH`.
    pub paths: Vec<String>,
}

impl Exports {
    /// Reads the two files as GitHub's runner does.
    pub(crate) fn parse(variables: &str, paths: &str) -> Result<Self, Error> {
        let paths = paths.lines().filter(|line| !line.is_empty());
        let mut exports = Self { variables: Vec::new(), paths: paths.map(String::from).collect() };
        for path in &exports.paths {
            check_value("PATH", path)?;
        }
        let variables = variables.replace(LINE_END, "\n");
        let mut lines = (1..).zip(variables.split('\n'));
        while let Some((number, line)) = lines.next() {
            if line.trim().is_empty() {
                continue;
            }
            let wrong =
                |problem: &str| Error::Syntax(format!("line {number} of $GITHUB_ENV {problem}"));
            let block = line.split_once("<<").filter(|(name, _)| !name.contains('='));
            let (name, value) = match (block, line.split_once('=')) {
                (Some((name, end)), _) if !end.is_empty() => {
                    let block = read_until_delimiter(end, lines.by_ref().map(|(_, line)| line));
                    (name, block.ok_or_else(|| wrong("opens a value whose delimiter never comes"))?)
                }
                (None, Some((name, value))) => (name, value.to_owned()),
                _ => return Err(wrong("is neither NAME=value nor NAME<<DELIMITER")),
            };
            if name.is_empty() || name.contains('\0') {
                return Err(wrong("names no variable"));
            }
            check_value(name, &value)?;
            exports.variables.push((name.into(), value));
        }
        Ok(exports)
    }
}

fn read_until_delimiter<'a>(end: &str, lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = Vec::new();
    for line in lines {
        if line == end {
            return Some(value.join("\n"));
        }
        value.push(line);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whichever_sign_comes_first_decides_and_nothing_is_trimmed() {
        let text = "A= 1<<2 \n\nB<<END=\nx=y\n\nEOF\nEND=\nC<<E\nE\n";
        let variables = Exports::parse(text, "").unwrap().variables;
        let expected = [("A", " 1<<2 "), ("B", "x=y\n\nEOF"), ("C", "")];
        assert_eq!(variables, expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn a_wrong_line_is_named_by_its_number() {
        for text in ["A=1\nstray", "A=1\nB<<END\nvalue\n", "\n=1", "\nB<<\n\n"] {
            let error = Exports::parse(text, "").err().unwrap().to_string();
            assert!(error.starts_with("line 2 of $GITHUB_ENV"), "{error}");
        }
    }
}
