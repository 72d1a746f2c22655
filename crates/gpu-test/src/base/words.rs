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
