//! Variables from a JSON object.

use std::collections::HashSet;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Error, check_variable};

const MAX_JSON_BYTES: usize = 1 << 20;

/// Reads variables from a JSON object of strings, numbers and booleans, in the order written. The
/// text is limited to 1 MiB.
///
/// Values are literal, and numbers keep their spelling: `1.10` stays `1.10`. Blank text and `null`,
/// which a workflow's `toJSON` gives for a missing value, hold no variables.
pub fn from_json(text: &str) -> Result<Vec<(String, String)>, Error> {
    // Text that was read from a file written on Windows may start with a byte order mark.
    let text = text.trim_start_matches('\u{feff}');
    if text.len() > MAX_JSON_BYTES {
        return Err(Error::Syntax("the JSON is larger than the limit of 1 MiB".into()));
    }
    if matches!(text.trim(), "" | "null") {
        return Ok(Vec::new());
    }
    // Check this here, because serde's error would quote the value, which may be secret.
    if !text.trim_start().starts_with('{') {
        return Err(Error::Syntax(r#"expected a JSON object, such as {"NAME": "value"}"#.into()));
    }
    let mut object = Object::default();
    let mut parser = serde_json::Deserializer::from_str(text);
    let parsed = parser.deserialize_map(&mut object).and_then(|()| parser.end());
    // Check the entries before a syntax error too, so that the first mistake is the one reported.
    let mut seen = HashSet::new();
    let mut variables = Vec::new();
    for (name, json) in &object.entries {
        if !seen.insert(name) {
            return Err(Error::value(name, "is a duplicate key"));
        }
        variables.push((name.clone(), literal(name, json.get())?));
    }
    parsed.map_err(|error| malformed(object.reading, &error))?;
    Ok(variables)
}

fn malformed(name: Option<String>, error: &serde_json::Error) -> Error {
    let problem = error.to_string().replace(
        r"control character (\u0000-\u001F) found while parsing a string",
        r"a tab or a line break in a string must be written \t or \n,",
    );
    match name {
        Some(name) => Error::value(&name, format!("is not valid JSON: {problem}")),
        None => Error::Syntax(format!("not valid JSON: {problem}")),
    }
}

/// A JSON object as it was written. Serde's own maps would hide a duplicate key.
#[derive(Default)]
struct Object<'de> {
    entries: Vec<(String, &'de RawValue)>,
    /// The name whose value is being read, for the message if that value is malformed.
    reading: Option<String>,
}

impl<'de> Visitor<'de> for &mut Object<'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            self.reading = Some(name.clone());
            self.entries.push((name, map.next_value()?));
            self.reading = None;
        }
        Ok(())
    }
}

fn literal(name: &str, json: &str) -> Result<String, Error> {
    let value = match json.as_bytes().first() {
        Some(b'"') => {
            serde_json::from_str(json).map_err(|error| malformed(Some(name.into()), &error))?
        }
        Some(b'{' | b'[') => {
            let problem = "has a nested value, not a string, a number or a boolean";
            return Err(Error::value(name, problem));
        }
        Some(b'n') => return Err(Error::value(name, r#"is null; an empty value is """#)),
        _ => json.to_owned(),
    };
    check_variable(name, &value)?;
    Ok(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn numbers_and_booleans_keep_their_spelling() {
        let variables =
            from_json("{\"B\": 1.10,\t\"A\" : 1e3 , \"C\":true, \"D\": 12345678901234567890123}");
        let values: Vec<_> = variables.unwrap().into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, ["1.10", "1e3", "true", "12345678901234567890123"]);
    }

    #[test]
    fn a_byte_order_mark_is_ignored() {
        assert_eq!(from_json("\u{feff}{\"A\": 1}").unwrap(), [("A".into(), "1".into())]);
    }

    #[test]
    fn an_error_names_the_key_and_never_a_value() {
        let deep = format!(r#"{{"K": {}"hidden"{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
        for (json, expected) in [
            (r#"{"K": {"a": "hidden"}}"#, "`K` has a nested value"),
            (&deep, "`K` has a nested value"),
            (&deep[..100_000], "`K` is not valid JSON"),
            (r#"{"K": "hidden", "K": 2}"#, "`K` is a duplicate key"),
            (r#"{"K": null}"#, "`K` is null"),
            (r#"{"K": null, "L": hidden}"#, "`K` is null"),
            (r#"{"K": "hidden\u0000"}"#, "`K` cannot hold a NUL"),
            (r#"{"K": "hidden\ud800"}"#, "`K` is not valid JSON"),
            ("{\"K\": \"hidden\t\"}", "a tab or a line break"),
            (r#"{"K=1": "hidden"}"#, "`K=1` cannot name a variable"),
            (r#"{"K": "hidden"} x"#, "trailing characters"),
            (r#""hidden""#, "expected a JSON object"),
        ] {
            let error = from_json(json).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("hidden"), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_string_arrives_as_it_was(value in "[^\0]{0,40}") {
            let json = serde_json::json!({"K": value}).to_string();
            prop_assert_eq!(from_json(&json).unwrap(), [("K".to_owned(), value)]);
        }
    }
}
