//! Translates GitHub's `paths:` patterns into regular expressions.

use std::fmt::Write as _;
use std::iter::Peekable;
use std::str::Chars;

/// Translates `pattern`, ignoring a leading `!`. The error says what is wrong with the pattern.
pub(super) fn translate(pattern: &str) -> Result<String, String> {
    let pattern = without_negation(pattern);
    if pattern.is_empty() {
        return Err("it is empty".into());
    }
    if pattern.contains('\n') {
        return Err("it has a line break; give each pattern by itself, as an item of a list".into());
    }
    let mut expression = String::from("(?s-u)");
    let mut characters = pattern.chars().peekable();
    let mut can_repeat = false;
    while let Some(character) = characters.next() {
        match character {
            '*' if characters.next_if_eq(&'*').is_none() => expression.push_str("[^/]*"),
            '*' if characters.next_if_eq(&'/').is_none() => expression.push_str(".*"),
            '*' => expression.push_str("(?:.*/)?"),
            '?' | '+' if can_repeat => expression.push(character),
            '?' | '+' => {
                let count = if character == '?' { "zero or one" } else { "one or more" };
                return Err(format!(
                    "`{character}` means {count} of the character before it, and has none to \
                     repeat here; `\\{character}` is a plain `{character}`"
                ));
            }
            '[' => class(&mut characters, &mut expression)?,
            '\\' => {
                let escaped = characters.next().ok_or("it ends in a `\\` that escapes nothing")?;
                literal(escaped, &mut expression);
            }
            _ => literal(character, &mut expression),
        }
        can_repeat = !matches!(character, '*' | '?' | '+');
    }
    Ok(expression + "$")
}

pub(super) fn without_negation(pattern: &str) -> &str {
    pattern.strip_prefix('!').unwrap_or(pattern)
}

fn literal(character: char, expression: &mut String) {
    if character.is_ascii_alphanumeric() || matches!(character, '/' | '_') {
        expression.push(character);
    } else {
        let _ = write!(expression, "(?u:\\x{{{:x}}})", u32::from(character));
    }
}

fn class(characters: &mut Peekable<Chars>, expression: &mut String) -> Result<(), String> {
    const ESCAPE: &str = "`\\[` is a plain `[`";
    if !characters.clone().any(|character| character == ']') {
        return Err(format!("its `[` is never closed; {ESCAPE}"));
    }
    let inside: String = characters.take_while(|&character| character != ']').collect();
    let is_within = |first: u8, last: u8| {
        [b'a'..=b'z', b'A'..=b'Z', b'0'..=b'9']
            .iter()
            .any(|range| range.contains(&first) && range.contains(&last) && first <= last)
    };
    let mut rest = inside.as_bytes();
    loop {
        rest = match rest {
            [first, b'-', last, rest @ ..] if is_within(*first, *last) => rest,
            [single, rest @ ..] if single.is_ascii_alphanumeric() => rest,
            [] if !inside.is_empty() => break,
            _ => {
                return Err(format!(
                    "`[{inside}]` must list letters, digits or rising ranges within a-z, A-Z or \
                     0-9; {ESCAPE}"
                ));
            }
        };
    }
    let _ = write!(expression, "[{inside}]");
    Ok(())
}

/// Why a valid pattern probably does not do what its author meant.
pub(super) fn mistake(pattern: &str) -> Option<&'static str> {
    let pattern = without_negation(pattern);
    let has_choices =
        |part: &str| part.split_once('}').is_some_and(|(inside, _)| inside.contains(','));
    if ["/", "./", "../"].iter().any(|start| pattern.starts_with(start)) {
        Some("matches no file: paths start at the repository's root, with no `/` or `./`")
    } else if pattern.ends_with('/') {
        Some("matches no file: for everything in a folder, end it with `/**`")
    } else if pattern.split('{').skip(1).any(has_choices) {
        Some("matches only paths with those braces in them: write a pattern for each choice")
    } else if ["*,", "* ", ", "].iter().any(|separator| pattern.contains(separator)) {
        Some("is read as one: give each pattern by itself")
    } else if pattern.starts_with('$') {
        Some("is taken as written: variables do not expand in patterns")
    } else if pattern.starts_with('^') || pattern.ends_with('$') || pattern.contains('|') {
        Some("is not read as a regular expression: give one of those as `regex`")
    } else if pattern.split('\\').skip(1).any(follows_a_separator) {
        Some("takes `\\` for an escape: folders are separated by `/` on every system")
    } else {
        None
    }
}

/// Whether the text after a `\` is more likely a file's name than something that needs an escape.
fn follows_a_separator(text: &str) -> bool {
    text.starts_with(|first: char| first.is_alphanumeric() || first == '*')
}

/// As [`mistake`], for a regular expression.
pub(super) fn mistake_in_regex(regex: &str) -> Option<&'static str> {
    let plain = regex.replace("\\ ", "").replace("[ ]", "").replace("[^ ]", "").replace("[^", "[");
    // YAML puts a space where it folds a line.
    if plain.contains(' ') && !regex.starts_with("(?x)") {
        Some(
            "has a space, which a path must have too; start it with `(?x)` to ignore spaces, or write `[ ]`",
        )
    } else if ["^/", "^./", "^\\./"].iter().any(|start| plain.contains(start)) {
        Some("expects a `/` or `./` that no path starts with")
    } else if plain.contains("\\|") || plain.contains(",^") {
        Some("is read as one choice: separate the choices with a bare `|`")
    } else {
        None
    }
}
