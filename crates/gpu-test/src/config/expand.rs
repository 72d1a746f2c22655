//! `$NAME`, `${NAME}`, `${NAME:-default}` and `$$`.

use std::collections::BTreeMap;

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())
}

/// A variable's value is never expanded in its turn. A `$` before anything else stays as it is.
pub(super) fn expand(text: &str, variables: &BTreeMap<String, String>) -> Result<String, String> {
    if text.contains('\0') {
        return Err("a value cannot hold a NUL character".into());
    }
    let get = |name: &str| variables.get(name).ok_or_else(|| format!("${name} is not set"));
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let (name, after_name) = after.split_at(name_length(after));
        if let Some(braced) = after.strip_prefix('{') {
            let (inside, after) = braced.split_once('}').ok_or("`${` has no `}`")?;
            match inside.split_once(":-") {
                Some((name, default)) if is_name(name) => match get(name) {
                    Ok(value) if !value.is_empty() => expanded.push_str(value),
                    _ => expanded.push_str(&expand(default, variables)?),
                },
                None if is_name(inside) => expanded.push_str(get(inside)?),
                _ => return Err(format!("`${{{inside}}}` does not name a variable")),
            }
            rest = after;
        } else if name.is_empty() {
            expanded.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        } else {
            expanded.push_str(get(name)?);
            rest = after_name;
        }
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, String> {
        expand(text, &[("A", "$B"), ("EMPTY", "")].map(|(k, v)| (k.into(), v.into())).into())
    }

    #[test]
    fn each_form_expands_once() {
        assert_eq!(
            expanded("$A/${A}x $$A ${B:-b$A} ${EMPTY:-e} 5$ $1").unwrap(),
            "$B/$Bx $A b$B e 5$ $1"
        );
    }

    #[test]
    fn an_unset_or_malformed_name_is_an_error() {
        assert_eq!(expanded("$B").unwrap_err(), "$B is not set");
        assert!(expanded("${A").is_err() && expanded("${{ matrix.x }}").is_err());
    }
}
