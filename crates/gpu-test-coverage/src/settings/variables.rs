//! Environment variables in coverage.py's settings, whose rules are not quite a shell's.

/// Expands `$NAME`, `${NAME}`, `${NAME-default}`, `${NAME?}` and `$$`. Any other `$` is text.
pub(super) fn expand(
    mut text: &str,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        let Some((name, modifier, rest)) = reference(after) else {
            expanded.push('$');
            text = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        match variable(name) {
            Some(value) => expanded.push_str(&value),
            None if modifier == "?" => return Err(format!("the variable {name} is not set")),
            None => expanded.push_str(modifier.strip_prefix('-').unwrap_or_default()),
        }
        text = rest;
    }
    Ok(expanded + text)
}

/// Splits what follows a `$` into a name, what follows the name inside braces, and the rest.
fn reference(text: &str) -> Option<(&str, &str, &str)> {
    let end_of_name =
        |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let (name, modifier, rest) = if let Some(braced) = text.strip_prefix('{') {
        let (inside, rest) = braced.split_once('}')?;
        let (name, modifier) = inside.split_at(end_of_name(inside));
        (name, modifier, rest)
    } else {
        let (name, rest) = text.split_at(end_of_name(text));
        (name, "", rest)
    };
    let is_known = matches!(modifier, "" | "?") || modifier.starts_with('-');
    if is_known && !name.is_empty() { Some((name, modifier, rest)) } else { None }
}

/// Expands a leading `~`.
pub(super) fn with_home(path: &str, variable: &dyn Fn(&str) -> Option<String>) -> String {
    let rest = path
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with(std::path::is_separator));
    let home = if cfg!(windows) { "USERPROFILE" } else { "HOME" };
    rest.and_then(|rest| Some(variable(home)? + rest)).unwrap_or_else(|| path.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variable(name: &str) -> Option<String> {
        match name {
            "SET" => Some("$EMPTY".into()),
            "EMPTY" => Some(String::new()),
            "HOME" | "USERPROFILE" => Some("/home/me".into()),
            _ => None,
        }
    }

    #[test]
    fn variables_expand_by_the_rules_of_coverage_py() {
        for (text, expected) in [
            ("$SET/${SET}x", "$EMPTY/$EMPTYx"),
            ("a$UNSET/b", "a/b"),
            ("${UNSET-default} ${EMPTY-default}.", "default ."),
            ("${EMPTY?}", ""),
            ("$$SET", "$SET"),
            ("5$ ${SET:-x} ${} ${SET", "5$ ${SET:-x} ${} ${SET"),
        ] {
            assert_eq!(expand(text, &variable).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_required_variable_that_is_unset_is_named() {
        assert_eq!(expand("${UNSET?}", &variable).unwrap_err(), "the variable UNSET is not set");
    }

    #[test]
    fn only_a_leading_tilde_that_is_a_whole_name_is_the_home_folder() {
        let expanded = ["~", "~/src", "~other/src", "a/~"].map(|path| with_home(path, &variable));
        assert_eq!(expanded, ["/home/me", "/home/me/src", "~other/src", "a/~"]);
        assert_eq!(with_home("~/src", &|_| None), "~/src");
    }
}
