//! coverage.py's sections of an INI or a TOML file.

use std::collections::HashMap;

use indexmap::IndexMap;

/// By their plain names, such as `run`.
pub(super) type Sections = HashMap<&'static str, Options>;
/// In the file's order, which is the order in which `[paths]` are tried.
type Options = IndexMap<String, Value>;

pub(super) enum Value {
    Text(String),
    List(Vec<String>),
}

const NAMES: [&str; 7] = ["run", "paths", "report", "html", "xml", "json", "lcov"];

/// A section's name needs no prefix in a file that `is_own`.
pub(super) fn toml(text: &str, is_own: bool) -> Result<Sections, String> {
    let file: toml::Table =
        text.parse().map_err(|error| format!("{error}").trim_end().to_owned())?;
    let plain = |value: &toml::Value| match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Boolean(value) => value.to_string(),
        other => format!("({})", other.type_str()),
    };
    let value = |value: &toml::Value| match value.as_array() {
        Some(items) => Value::List(items.iter().map(plain).collect()),
        None => Value::Text(plain(value)),
    };
    let section = |name| {
        let prefixed = file.get("tool").and_then(|tool| tool.get("coverage")?.get(name));
        let options = prefixed.or_else(|| file.get(name).filter(|_| is_own))?.as_table()?;
        Some((name, options.iter().map(|(key, it)| (key.clone(), value(it))).collect()))
    };
    Ok(NAMES.into_iter().filter_map(section).collect())
}

/// The dialect of Python's `configparser`.
pub(super) fn ini(text: &str, is_own: bool) -> Result<Sections, String> {
    let mut file: HashMap<&str, Options> = HashMap::new();
    let mut section = None;
    // The option that a line would continue, if it were indented further than this.
    let mut open: Option<(String, usize)> = None;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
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
            (_, _, Some((name, _))) => (section, open) = (Some(name), None),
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
