//! The command that runs one test of a suite again.

use serde::{Deserialize, Serialize};

use crate::model::{Outcome, Test};

/// An id that is longer than this is named without its parameters.
const LONGEST_ID: usize = 500;

/// A shell command that runs a suite, cut in two where a test's id goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[allow(clippy::exhaustive_structs, reason = "only this project's crates use it")]
pub struct RerunLine {
    /// The text before the id.
    pub before: String,
    /// The text after the id, which is empty or begins with a space.
    pub after: String,
    /// Whether the suite is a shell command, which has a result of its own beside those of its tests.
    pub is_shell: bool,
}

impl RerunLine {
    /// Gives `test` its command, if it has failed, is flaky or is unfinished.
    pub fn add_to(&self, test: &mut Test) {
        if test.failure().is_none() && test.outcome != Outcome::Unfinished {
            return;
        }
        let Self { before, after, .. } = self;
        test.rerun = Some(match selector(test, self.is_shell) {
            Some(id) if id.starts_with('-') => {
                format!("{before} ./{}{after}", shell_words::quote(id))
            }
            Some(id) => format!("{before} {}{after}", shell_words::quote(id)),
            None => format!("{before}{after}"),
        });
    }
}

/// The id, or the start of it, that selects `test`. Returns `None` for a result that is neither a
/// test's nor a file's, which only the whole suite can bring about again.
pub fn selector(test: &Test, is_shell: bool) -> Option<&str> {
    let id = without_suffixes(&test.id);
    let (file, names) = id.split_once("::").unzip();
    // A killed run does not know which call an unfinished test belongs to.
    let is_plainly_a_test = file.is_some_and(|file| !file.contains(char::is_whitespace));
    if id.is_empty()
        || test.is_outside_tests()
        || (is_shell && test.call.is_none() && !is_plainly_a_test)
    {
        return None;
    }
    let is_unwritable =
        id.len() > LONGEST_ID || id.contains(char::is_control) || id.contains("***");
    match names.and_then(|names| names.find('[').map(|at| names.len() - at)) {
        Some(parameters) if is_unwritable => Some(&id[..id.len() - parameters]),
        _ => Some(id),
    }
}

/// Removes the number of a repeated id, and from a file's id a remark such as `(exit)`.
fn without_suffixes(id: &str) -> &str {
    let id = Test::without_number(id);
    let has_remark = id.ends_with(')') && !id.contains("::");
    id.rsplit_once(" (").filter(|_| has_remark).map_or(id, |(file, _)| file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_is_selected_by_its_test_or_its_file_or_not_at_all() {
        for (id, is_shell, expected) in [
            ("a.py::test[x (y)]", false, Some("a.py::test[x (y)]")),
            ("a.py::test #2", false, Some("a.py::test")),
            ("a[1].py::test[***]", false, Some("a[1].py::test")),
            ("a.py (exit) #2", false, Some("a.py")),
            ("(between tests)", false, None),
            ("(old)/a.py::test", false, Some("(old)/a.py::test")),
            ("(old)", false, Some("(old)")),
            ("a.py::test", true, Some("a.py::test")),
            ("pytest a.py::test", true, None),
            ("./a.py", true, None),
        ] {
            assert_eq!(selector(&Test::new(id, Outcome::Failed), is_shell), expected, "{id}");
        }
    }
}
