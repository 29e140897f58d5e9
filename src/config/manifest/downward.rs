//! What the files of a `downwardAPI` volume say about their pod.

use std::collections::BTreeMap;

use super::env::{field_ref, resource_field_ref};
use super::template::Template;
use crate::config::syntax::manifest_field::ManifestField;
use crate::config::syntax::replica::escape_replica;

pub struct Content {
    pub text: String,
    /// Whether the text may have the pod's name or index, and so is to be expanded for each replica.
    pub names_replica: bool,
}

pub fn content(item: &ManifestField<'_>, template: &Template<'_>) -> Option<Content> {
    let (text, names_replica) = match (item.get("fieldRef"), item.get("resourceFieldRef")) {
        (Some(reference), None) => {
            let path = reference.with_fields("apiVersion fieldPath").require("fieldPath")?;
            (field(&path, template)?, template.replicas.is_some())
        }
        (None, Some(reference)) => {
            let reference = reference.with_fields("containerName resource divisor");
            // A volume belongs to no one container, so there is none to fall back on.
            reference.require("containerName")?;
            (resource_field_ref(reference, item, template)?, false)
        }
        _ => return item.fail("it must have either fieldRef or resourceFieldRef"),
    };
    item.value().charge(2 * text.len())?;
    Some(Content { text, names_replica })
}

fn field(path: &ManifestField<'_>, template: &Template<'_>) -> Option<String> {
    match path.text()? {
        table @ ("metadata.labels" | "metadata.annotations") => {
            let lines = entries(table, template)?.into_iter().map(|(key, value)| format!("{key}=\"{value}\""));
            Some(lines.collect::<Vec<_>>().join("\n"))
        }
        "metadata.name" | "metadata.namespace" | "metadata.uid" => Some(field_ref(path, template)?.to_string()),
        one if one.ends_with("']")
            && (one.starts_with("metadata.labels['") || one.starts_with("metadata.annotations['")) =>
        {
            let (table, key) = one.strip_suffix("']")?.split_once("['")?;
            match template.root.get(table).and_then(|table| table.key(key)) {
                Some(value) => Some(literal(value.text()?, template)),
                None => Some(field_ref(path, template)?.to_string()),
            }
        }
        other => path.fail(format_args!("{other:?} is not a field that a volume can have")),
    }
}

/// Returns the pod's labels or annotations, with each value ready to be put in quotes.
fn entries<'a>(table: &str, template: &Template<'a>) -> Option<BTreeMap<&'a str, String>> {
    let mut entries = BTreeMap::from_iter(template.added_to(table));
    for (key, value) in template.root.get(table).map(|table| table.entries()).unwrap_or_default() {
        let text = value.text()?;
        // An escape takes up to four times the room of what it stands for.
        value.value().charge(key.len() + 4 * text.len())?;
        entries.insert(key, literal(&escaped(text), template));
    }
    Some(entries)
}

/// What a manifest has written is never expanded in a file.
fn literal(text: &str, template: &Template<'_>) -> String {
    if template.replicas.is_some() { escape_replica(text) } else { text.to_owned() }
}

/// Escapes quotes, backslashes and control characters as Go does, since the kubelet writes Go's strings.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\\' | '\n' | '\r' | '\t' => escaped.extend(character.escape_default()),
            '\x07' => escaped.push_str(r"\a"),
            '\x08' => escaped.push_str(r"\b"),
            '\x0b' => escaped.push_str(r"\v"),
            '\x0c' => escaped.push_str(r"\f"),
            _ if character.is_ascii_control() => escaped.push_str(&format!(r"\x{:02x}", u32::from(character))),
            _ if character.is_control() => escaped.push_str(&format!(r"\u{:04x}", u32::from(character))),
            _ => escaped.push(character),
        }
    }
    escaped
}
