//! Parses coverage.py's sections of an INI or a TOML file.

use std::collections::HashMap;

use indexmap::IndexMap;

/// Sections by their names without a prefix, such as `run`.
pub(super) type Sections = HashMap<&'static str, Options>;
/// A section's options in the file's order, which is the order in which `[paths]` are tried.
type Options = IndexMap<String, Value>;

pub(super) enum Value {
    Text(String),
    List(Vec<String>),
}

const NAMES: [&str; 7] = ["run", "paths", "report", "html", "xml", "json", "lcov"];

/// Parses TOML. `[tool.coverage.run]` is always accepted, and plain `[run]` too if `is_own` says
/// that the file belongs to coverage.py alone.
pub(super) fn toml(text: &str, is_own: bool) -> Result<Sections, String> {
    let file: toml::Table =
        text.parse().map_err(|error| format!("{error}").trim_end().to_owned())?;
    let plain = |value: &toml::Value| match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Boolean(value) => value.to_string(),
        toml::Value::Integer(value) => value.to_string(),
        toml::Value::Float(value) => value.to_string(),
        other => format!("({})", other.type_str()),
    };
    let value = |value: &toml::Value| match value.as_array() {
        Some(items) => Value::List(items.iter().map(plain).collect()),
        None => Value::Text(plain(value)),
    };
    let section = |name| {
        let prefixed = file.get("tool").and_then(|tool| tool.get("coverage")?.get(name));
        let options = prefixed.or_else(|| file.get(name).filter(|_| is_own))?.as_table()?;
        Some((name, options.iter().map(|(key, item)| (key.clone(), value(item))).collect()))
    };
    Ok(NAMES.into_iter().filter_map(section).collect())
}

/// Parses the INI dialect of Python's `configparser`. `[coverage:run]` is always accepted, and
/// plain `[run]` too if `is_own`.
pub(super) fn ini(text: &str, is_own: bool) -> Result<Sections, String> {
    let mut file: HashMap<&str, Options> = HashMap::new();
    let mut section = None;
    // The last option and its indent. A line that is indented further continues its value.
    let mut open: Option<(String, usize)> = None;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let content = line.trim();
        let indent = line.len() - line.trim_start().len();
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        let options = section.map(|name| file.entry(name).or_default());
        let header = content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']'));
        match (options, &open, header) {
            (Some(options), Some((key, level)), _) if indent > *level => {
                if let Some(Value::Text(value)) = options.get_mut(key) {
                    value.extend(["\n", content]);
                }
            }
            (_, _, Some((name, _))) => {
                section = Some(name);
                open = None;
            }
            (Some(options), ..) => {
                let malformed = || format!("line {number} is not `[section]` or `name = value`");
                let (key, value) = content.split_once(['=', ':']).ok_or_else(malformed)?;
                let key = key.trim().to_lowercase();
                options.insert(key.clone(), Value::Text(value.trim().into()));
                open = Some((key, indent));
            }
            (None, ..) => return Err(format!("line {number} comes before any `[section]`")),
        }
    }
    let section = |name| {
        let prefixed = file.remove(format!("coverage:{name}").as_str());
        Some((name, prefixed.or_else(|| file.remove(name).filter(|_| is_own))?))
    };
    Ok(NAMES.into_iter().filter_map(section).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The options of one section, as `name=value` in the file's order.
    fn options(sections: &Sections, section: &str) -> Vec<String> {
        let shown = |(name, value): (&String, &Value)| match value {
            Value::Text(text) => format!("{name}={text}"),
            Value::List(items) => format!("{name}={items:?}"),
        };
        sections.get(section).into_iter().flatten().map(shown).collect()
    }

    #[test]
    fn an_indented_line_continues_a_value_across_blank_lines_and_comments() {
        let text = "[paths]\r\nZ =\r\n  src\r\n\r\n  # old\r\n  C:\\ci\r\n; note\r\na: b=c\r\n";
        assert_eq!(options(&ini(text, true).unwrap(), "paths"), ["z=\nsrc\nC:\\ci", "a=b=c"]);
    }

    #[test]
    fn a_shared_file_needs_the_prefix_and_a_prefixed_section_wins() {
        let in_ini = "[run]\na = plain\n[coverage:run]\na = prefixed\n[report]\nb = plain";
        let in_toml = "run.a = 'plain'\ntool.coverage.run.a = 'prefixed'\nreport.b = 'plain'";
        for is_own in [true, false] {
            for sections in [ini(in_ini, is_own).unwrap(), toml(in_toml, is_own).unwrap()] {
                assert_eq!(options(&sections, "run"), ["a=prefixed"]);
                assert_eq!(sections.contains_key("report"), is_own);
            }
        }
    }

    #[test]
    fn toml_keeps_lists_and_the_order_of_options() {
        let sections = toml("[paths]\nz = ['src', '*/src']\na = true", true).unwrap();
        assert_eq!(options(&sections, "paths"), [r#"z=["src", "*/src"]"#, "a=true"]);
    }

    #[test]
    fn a_wrong_line_is_named_by_its_number() {
        for (text, expected) in
            [("\na = 1", "line 2 comes before"), ("[run]\n\nx", "line 3 is not")]
        {
            let error = ini(text, true).err().unwrap();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
