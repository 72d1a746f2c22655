//! Quotes the project's names for YAML, workflows and pytest, so that none of them is taken for syntax.

/// A YAML string, in quotes only if it needs them.
pub(super) fn yaml(text: &str) -> String {
    const KEYWORDS: [&str; 11] =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_./='[]>,".contains(c))
        && !text.ends_with(' ')
        && !KEYWORDS.contains(&text.to_ascii_lowercase().as_str());
    if is_plain {
        return text.into();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

/// A value of gpu-test.yml in which no variable expands.
pub(super) fn unexpanded(text: &str) -> String {
    yaml(&text.replace('$', "$$"))
}

/// A value of a workflow in which GitHub finds no expression.
pub(super) fn unevaluated(text: &str) -> String {
    yaml(&text.replace("${{", "${{ '${{' }}"))
}

/// A filter of a workflow that matches only this branch.
pub(super) fn branch_filter(name: &str) -> String {
    // Of the characters that are special in a filter, git allows only `+` and `!` in a branch's name.
    let escaped = name.replace('+', r"\+");
    yaml(&if name.starts_with('!') { format!(r"\{escaped}") } else { escaped })
}

/// Spells a path so that pytest takes it neither for an option nor for an `@file` of arguments.
pub(super) fn operand(path: &str) -> String {
    if path.starts_with(['-', '@']) { format!("./{path}") } else { path.into() }
}
