//! Small pieces of the text that people read: counts, suggestions and tables.

use std::io::Write;

use tabwriter::TabWriter;

/// A count with its noun, such as `1 file` or `2 files`.
pub(crate) fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The hint for a misspelled name: the nearest of the `known` names, or else all of them.
/// `plural` says what they are, such as "suites".
pub(crate) fn suggest(misspelled: &str, plural: &str, known: &[&str]) -> String {
    let scored = known.iter().map(|name| (strsim::jaro_winkler(misspelled, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((similarity, name)) if similarity > 0.8 => format!("did you mean `{name}`?"),
        _ => format!("the {plural} are {}", known.join(", ")),
    }
}

/// Aligns the cells of `rows` in columns, two spaces apart.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    let lines: Vec<_> = rows.iter().map(|cells| cells.join("\t")).collect();
    let mut writer = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    writer.write_all(lines.join("\n").as_bytes()).expect("writing to memory cannot fail");
    let aligned = writer.into_inner().expect("writing to memory cannot fail");
    String::from_utf8_lossy(&aligned).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// Names the first character of `text` that an editor does not show, or shows as a plain space.
pub(crate) fn invisible_character(text: &str) -> Option<String> {
    let kind = |character: char| match character {
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("a no-break space"),
        '\u{ad}' => Some("a soft hyphen"),
        '\u{200b}'..='\u{200d}' | '\u{2060}'..='\u{2064}' | '\u{feff}' => Some("of zero width"),
        '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            Some("a mark of text direction")
        }
        ' ' | '\t' | '\n' | '\r' | '\x1b' => None,
        _ if character.is_whitespace() => Some("an unusual space"),
        _ if character.is_control() => Some("a control character"),
        _ => None,
    };
    text.chars().find_map(|it| Some(format!("U+{:04X}, {}", u32::from(it), kind(it)?)))
}

/// Joins up to `most` of `items`, and says how many more there are.
pub(crate) fn some_of(items: &[String], most: usize, separator: &str) -> String {
    let shown = items[..items.len().min(most)].join(separator);
    match items.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown}{separator}and {more} more"),
    }
}

/// A suite's name with its variant, such as `unit (backend=fused)`.
pub(crate) fn suite_title(name: &str, variant: Option<&str>) -> String {
    variant.map_or_else(|| name.into(), |variant| format!("{name} ({variant})"))
}
