//! `$NAME`, `${NAME}`, `${NAME:-default}` and `$$`.

use crate::Error;
use crate::variable::{LONGEST, is_name, name_length};

/// How many defaults may lie within each other.
const DEEPEST: usize = 16;

type Lookup<'a> = dyn FnMut(&str) -> Option<String> + 'a;

/// Replaces `$NAME`, `${NAME}` and `${NAME:-default}` by what `variable` gives, and `$$` by `$`.
///
/// A name that is not set is an error. A value is never expanded in its turn, and a `$` before
/// anything else stays as it is. The result may be 128 KiB long, as a variable may.
pub fn expand(
    text: &str,
    mut variable: impl FnMut(&str) -> Option<String>,
) -> Result<String, Error> {
    if text.contains('\0') {
        return Err(Error::Syntax("a value cannot hold a NUL character".into()));
    }
    within(text, &mut variable, 0)
}

fn within(text: &str, variable: &mut Lookup<'_>, depth: usize) -> Result<String, Error> {
    if depth > DEEPEST {
        return Err(Error::Syntax(format!("defaults are nested more than {DEEPEST} deep")));
    }
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$').filter(|_| expanded.len() <= LONGEST) {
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
    if expanded.len() + rest.len() > LONGEST {
        return Err(Error::Syntax("the value is longer than the limit of 128 KiB".into()));
    }
    Ok(expanded + rest)
}

fn in_braces(inside: &str, variable: &mut Lookup<'_>, depth: usize) -> Result<String, Error> {
    match inside.split_once(":-") {
        Some((name, default)) if is_name(name) => match variable(name) {
            Some(value) if !value.is_empty() => Ok(value),
            _ => within(default, variable, depth + 1),
        },
        None if is_name(inside) => variable(inside).ok_or_else(|| Error::Unset(inside.into())),
        _ => Err(Error::Syntax(format!("`${{{inside}}}` does not name a variable"))),
    }
}

/// Where the `${` just before `text` ends.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut open, mut after_dollar) = (1_usize, false);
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
    use crate::Environment;

    fn expanded(text: &str) -> Result<String, String> {
        let environment = Environment::from_iter([("A", "$B"), ("EMPTY", "")]);
        environment.expand(text).map_err(|error| error.to_string())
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
