//! `$NAME`, `${NAME}`, `${NAME:-default}` and `$$`.

use crate::error::Error;
use crate::variable::{MAX_VARIABLE_BYTES, is_name, name_length};

/// The deepest nesting of defaults, as in `${A:-${B:-c}}`.
const MAX_DEPTH: usize = 16;

type Lookup<'a> = dyn FnMut(&str) -> Option<String> + 'a;

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}` by what `variable` returns, and `$$` by `$`.
///
/// An unset name is an error. Values are not expanded again, and a `$` before anything else stays
/// as it is. The result is limited to 128 KiB, like a variable.
pub fn expand(
    text: &str,
    mut variable: impl FnMut(&str) -> Option<String>,
) -> Result<String, Error> {
    if text.contains('\0') {
        return Err(Error::Syntax("a value cannot hold a NUL character".into()));
    }
    expand_at_depth(text, &mut variable, 0)
}

fn expand_at_depth(text: &str, variable: &mut Lookup<'_>, depth: usize) -> Result<String, Error> {
    if depth > MAX_DEPTH {
        return Err(Error::Syntax(format!("defaults are nested more than {MAX_DEPTH} deep")));
    }
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$')
        && expanded.len() <= MAX_VARIABLE_BYTES
    {
        expanded.push_str(before);
        let (name, after_name) = after.split_at(name_length(after));
        if let Some(braced) = after.strip_prefix('{') {
            let end =
                closing_brace(braced).ok_or_else(|| Error::Syntax("`${` has no `}`".into()))?;
            expanded.push_str(&in_braces(&braced[..end], variable, depth)?);
            rest = &braced[end + 1..];
        } else if name.is_empty() {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        } else {
            expanded.push_str(&variable(name).ok_or_else(|| Error::Unset(name.into()))?);
            rest = after_name;
        }
    }
    if expanded.len() + rest.len() > MAX_VARIABLE_BYTES {
        return Err(Error::Syntax("the value is longer than the limit of 128 KiB".into()));
    }
    Ok(expanded + rest)
}

fn in_braces(inside: &str, variable: &mut Lookup<'_>, depth: usize) -> Result<String, Error> {
    match inside.split_once(":-") {
        Some((name, default)) if is_name(name) => match variable(name) {
            Some(value) if !value.is_empty() => Ok(value),
            _ => expand_at_depth(default, variable, depth + 1),
        },
        None if is_name(inside) => variable(inside).ok_or_else(|| Error::Unset(inside.into())),
        _ => Err(Error::Syntax(format!("`${{{inside}}}` does not name a variable"))),
    }
}

/// Finds the `}` that closes the `${` which came just before `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1_usize;
    let mut after_dollar = false;
    text.bytes().position(|byte| {
        match byte {
            b'{' if after_dollar => open += 1,
            b'}' => open -= 1,
            _ => {}
        }
        after_dollar = byte == b'$' && !after_dollar;
        open == 0
    })
}

#[cfg(test)]
mod tests {
    fn expanded(text: &str) -> Result<String, String> {
        let variable = |name: &str| match name {
            "A" => Some("$B".into()),
            "EMPTY" => Some(String::new()),
            _ => None,
        };
        super::expand(text, variable).map_err(|error| error.to_string())
    }

    #[test]
    fn each_form_expands_once() {
        assert_eq!(
            expanded("$A/${A}x $$A ${B:-b$A} ${EMPTY:-e} 5$ $1 $(x)").unwrap(),
            "$B/$Bx $A b$B e 5$ $1 $(x)"
        );
    }

    #[test]
    fn a_default_may_have_a_default() {
        assert_eq!(expanded("${B:-${C:-${A}/c}/b} ${A:-${C}} ${B:-$${}").unwrap(), "$B/c/b $B ${");
    }

    #[test]
    fn an_unset_or_malformed_name_is_an_error() {
        assert_eq!(expanded("$B").unwrap_err(), "$B is not set");
        assert!(expanded("${A").is_err() && expanded("${{ matrix.x }}").is_err());
    }

    #[test]
    fn endless_nesting_and_growth_are_refused() {
        let nested = format!("{}{}", "${B:-".repeat(20_000), "}".repeat(20_000));
        assert!(expanded(&nested).unwrap_err().contains("nested"));
        assert!(expanded(&"$A".repeat(100_000)).unwrap_err().contains("128 KiB"));
    }
}
