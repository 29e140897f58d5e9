//! The shapes that the value of a key can have, as JSON Schema.

use serde_json::{Value, json};

use super::table::Key;
use crate::spec::words::Word;

/// The pattern of a text that `expand_env` can turn into any value.
const VARIABLE: &str = r"\$\{";

fn or_variable(mut shape: Value) -> Value {
    shape["type"] = json!([shape["type"], "string"]);
    shape["pattern"] = json!(VARIABLE);
    shape
}

pub fn string() -> Value {
    json!({ "type": "string" })
}

/// A string or a number, as a duration, a size, a signal, a path or a name may be.
pub fn scalar() -> Value {
    json!({ "type": ["string", "number"] })
}

/// Any single value, which is taken as it was written.
pub fn literal() -> Value {
    json!({ "type": ["string", "number", "boolean"] })
}

pub fn boolean() -> Value {
    or_variable(json!({ "type": "boolean" }))
}

pub fn number() -> Value {
    or_variable(json!({ "type": "number" }))
}

/// A whole number that is not negative.
pub fn count() -> Value {
    or_variable(json!({ "type": "integer", "minimum": 0 }))
}

pub fn exit_code() -> Value {
    or_variable(json!({ "type": "integer", "minimum": 0, "maximum": 255 }))
}

/// One of the words of `W`. The spellings are for completion, and the pattern takes the others that dacapo does.
pub fn word<W: Word>() -> Value {
    let letters = |word: &str| -> String {
        word.chars()
            .filter(char::is_ascii_alphanumeric)
            .map(|c| format!("[{}{}][-_ ]*", c.to_ascii_lowercase(), c.to_ascii_uppercase()))
            .collect()
    };
    let pattern = W::spellings().into_iter().map(letters).collect::<Vec<_>>().join("|");
    json!({ "anyOf": [{ "enum": W::spellings() }, { "type": "string", "pattern": format!("^({pattern})$|{VARIABLE}") }] })
}

/// A list, or one item by itself.
pub fn list(item: Value) -> Value {
    json!({ "anyOf": [{ "type": "array", "items": item }, item] })
}

/// A table whose keys the user chooses.
pub fn map_of(value: Value) -> Value {
    json!({ "type": "object", "additionalProperties": value })
}

/// A table of any values, whose keys have this shape.
pub fn keyed_by(key: Value) -> Value {
    json!({ "type": "object", "propertyNames": key })
}

/// A table that may have these keys, and no others.
pub fn table_of<T>(keys: &[Key<T>]) -> Value {
    let empty = json!({ "type": "object", "additionalProperties": false, "properties": {} });
    let mut table = empty.clone();
    for Key { path, description, shape, .. } in keys {
        let leaf = path.split('.').fold(&mut table, |table, name| {
            let inner = &mut table["properties"][name];
            if inner.is_null() {
                *inner = empty.clone();
            }
            inner
        });
        *leaf = described(description, shape());
    }
    table
}

pub fn either(one: Value, other: Value) -> Value {
    json!({ "anyOf": [one, other] })
}

/// One of the schema's `definitions`, which several keys share.
pub fn definition(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

pub fn described(description: &str, shape: Value) -> Value {
    // In draft 7, whatever stands beside a `$ref` is ignored.
    let mut shape = if shape.get("$ref").is_some() { json!({ "allOf": [shape] }) } else { shape };
    shape["description"] = json!(description);
    shape
}
