//! Which tests may fail without failing their suite.

use gpu_test_report::Test;

/// What may follow the part of an id that a pattern names: a file's folder, a test's file or class,
/// and a case's test.
const BOUNDARIES: [&str; 3] = ["/", "::", "["];

/// Marks the result if the quarantine covers it, and says so if nothing can excuse it.
pub(super) fn apply(patterns: &[String], retries: u32, result: &mut Test) {
    result.quarantined = covers(patterns, result);
    if let Some(cause) = &result.shared_cause
        && (retries > 0 || holds(patterns, &result.id))
    {
        let details = result.traceback.as_ref().or(result.message.as_ref());
        result.last.traceback = Some(format!(
            "{}\n\nNo retry or quarantine excuses {cause}, since other tests may be behind it.",
            details.map_or("", String::as_str)
        ));
    }
}

/// Whether the quarantine covers this result. It covers neither an error outside all tests, such as
/// `(exit)`, nor a failure that other tests may be behind.
pub(super) fn covers(patterns: &[String], result: &Test) -> bool {
    !result.is_outside_tests() && result.shared_cause.is_none() && holds(patterns, &result.id)
}

/// Whether one of `patterns` names this test, or something that holds it. `*` stands for any text.
/// `_quarantine.py` has the same rule, for the session's exit status.
pub(super) fn holds(patterns: &[String], id: &str) -> bool {
    // A test that is collected twice has a number after its id, but pytest knows it by that id.
    let first = Test::without_number(id);
    if first != id && holds(patterns, first) {
        return true;
    }
    // The parameters are one part, whatever marks they hold.
    let name = id.find("::").filter(|_| id.ends_with(']')).unwrap_or(id.len());
    let parameters = id[name..].find('[').map_or(id.len(), |at| name + at);
    let inner = BOUNDARIES.iter().flat_map(|mark| id.match_indices(mark).map(|(at, _)| at));
    let inner = inner.filter(|&at| at <= parameters);
    let is_named = |end| patterns.iter().any(|pattern| matches(pattern, &id[..end]));
    !patterns.is_empty() && inner.chain([id.len()]).any(is_named)
}

fn matches(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.trim_end_matches('/').split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_names_whole_parts_of_an_id() {
        let is_held = |pattern: &str| holds(&[pattern.into()], "tests/test_a.py::C::test_b[fp8-2]");
        for pattern in [
            "tests/",
            "tests/test_a.py",
            "tests/test_a.py::C",
            "tests/test_a.py::C::test_b",
            "tests/test_a.py::C::test_b[fp8-2]",
            "*::test_b[fp8-*]",
        ] {
            assert!(is_held(pattern), "{pattern}");
        }
        for pattern in ["", "test", "test_a.py", "tests/test_a.py::C::test", "*[fp8]", "*2*2*"] {
            assert!(!is_held(pattern), "{pattern}");
        }
        assert!(holds(&["a.py::test".into()], "a.py::test #2"));
        for id in ["a.py::test[0][1]", "a.py::test[0]::b]", "a.py::test[0]/b]"] {
            assert!(!holds(&["a.py::test[0]".into()], id), "{id}");
        }
    }
}
