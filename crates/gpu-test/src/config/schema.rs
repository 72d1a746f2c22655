//! The JSON Schema of the file, made from the types that read it.

use std::borrow::Cow;

use clap::ValueEnum;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value as Json, json};

use super::Value;
use super::coverage::CoverageKeys;
use super::keys::{Cache, Shards, Step, Top, WhenChanged};
use super::shapes::{List, Shorthand};
use crate::base::values;

/// The schema is in draft 7, which is the latest that every editor knows.
pub(crate) fn schema() -> Json {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(tidy));
    let mut schema = settings.into_generator().into_root_schema_for::<Top>();
    schema.insert("title".into(), "gpu-test.yml".into());
    // An empty file is null.
    schema.insert("type".into(), json!(["object", "null"]));
    schema.to_value()
}

fn tidy(schema: &mut Schema) {
    // Rust's defaults say only that a key is absent. The descriptions give the real ones.
    schema.remove("default");
    if let Some(Json::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

/// Narrows a key, or each item of its list, to these words.
pub(super) fn one_of(words: &[&str]) -> impl FnMut(&mut Schema) {
    move |schema| narrow(schema, &json!({"enum": words}))
}

/// Narrows a key, or each item of its list, to the words that the variants of `T` are parsed from.
pub(super) fn choice<T: ValueEnum>(schema: &mut Schema) {
    narrow(schema, &json!({"enum": values::choices::<T>()}));
}

/// Narrows a key to true or false.
pub(super) fn switch(schema: &mut Schema) {
    narrow(schema, &booleans());
}

/// Narrows a key to a whole number.
pub(super) fn count(schema: &mut Schema) {
    let digits = json!({"type": "string", "pattern": "^[0-9]+$"});
    narrow(schema, &json!({"anyOf": [{"type": "integer", "minimum": 0}, digits]}));
}

/// Keeps one key out of the entries of a map.
pub(super) fn entries_without(key: &str) -> impl FnMut(&mut Schema) {
    move |schema| {
        let entries = json!({"additionalProperties": {"properties": {key: false}}});
        schema.insert("allOf".into(), json!([entries]));
    }
}

fn narrow(schema: &mut Schema, allowed: &Json) {
    let one = json!({"anyOf": [allowed, with_a_variable()]});
    let forms = json!([one, {"type": ["array", "null"], "items": one}]);
    schema.insert("allOf".into(), json!([{"anyOf": forms}]));
}

fn booleans() -> Json {
    let quoted = json!({"type": "string", "pattern": "^(true|True|TRUE|false|False|FALSE)$"});
    json!({"anyOf": [{"enum": [true, false]}, quoted]})
}

/// Any text that uses a variable is allowed, since only a run can tell what it expands to.
fn with_a_variable() -> Json {
    json!({"type": "string", "pattern": r"\$[A-Za-z_{]"})
}

/// Gives each type a schema that is inlined wherever it is used, so that only maps have names.
macro_rules! shapes {
    ($($type:ty $(where $item:ident)? => |$generator:pat_param| $schema:tt)+) => {$(
        impl$(<$item: JsonSchema>)? JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

shapes! {
    Value => |_| {"type": ["string", "number", "boolean"]}
    List<T> where T => |generator| {
        "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<Vec<T>>()],
        "not": {"type": "number"},
    }
    Shorthand<Step> => |generator| {"anyOf": [{"type": ["string", "boolean"]}, generator.subschema_for::<Step>()]}
    Shorthand<Cache> => |generator| {"anyOf": [{"type": "string"}, generator.subschema_for::<Cache>()]}
    Shorthand<Shards> => |generator| {
        "anyOf": [
            {"type": "integer", "minimum": 1},
            {"type": "string", "pattern": "^[0-9]+$"},
            with_a_variable(),
            generator.subschema_for::<Shards>(),
        ],
    }
    Shorthand<WhenChanged> => |generator| {
        "anyOf": [generator.subschema_for::<List<Value>>(), generator.subschema_for::<WhenChanged>()],
    }
    Shorthand<CoverageKeys> => |generator| {
        "anyOf": [booleans(), with_a_variable(), generator.subschema_for::<CoverageKeys>()],
    }
}
