//! ConfigMaps and Secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Object;
use super::part::Part;

pub const KINDS: [&str; 2] = ["ConfigMap", "Secret"];

pub type Values<'a> = BTreeMap<&'a str, Vec<u8>>;

pub struct Data<'a>(Vec<(&'a Object<'a>, Values<'a>)>);

impl<'a> Data<'a> {
    pub fn new(objects: &'a [Object<'a>]) -> Self {
        let mut all: Vec<(&Object<'_>, _)> = Vec::new();
        for object in objects.iter().filter(|object| KINDS.contains(&object.kind)) {
            if all
                .iter()
                .any(|(it, _)| (it.kind, it.name, it.namespace) == (object.kind, object.name, object.namespace))
            {
                object.root.fail::<()>("it is defined twice");
            }
            all.push((object, values(object)));
        }
        Self(all)
    }

    /// What `reference` names under `key`. If that is missing, it is an error unless the reference is optional.
    pub fn find(&self, kind: &str, reference: &Part<'_>, key: &str, user: &Object<'_>) -> Option<&Values<'a>> {
        let name = reference.require(key)?.text()?;
        let named = self.0.iter().filter(|(it, _)| it.kind == kind && it.name == name);
        // One with no namespace is in whichever it is applied to.
        let found = named.filter(|(it, _)| it.namespace.zip(user.namespace).is_none_or(|(its, ours)| its == ours));
        match found.max_by_key(|(it, _)| it.namespace == user.namespace) {
            Some((_, values)) => Some(values),
            None if reference.flag("optional") == Some(true) => None,
            None => reference.field().fail(
                format_args!("there is no {kind} {name:?}"),
                Some("put it in this file, or in another that is included".to_owned()),
            ),
        }
    }
}

fn values<'a>(object: &Object<'a>) -> Values<'a> {
    let (encoded, plain) = if object.kind == "Secret" { ("data", "stringData") } else { ("binaryData", "data") };
    let entries = |key| object.root.get(key).map(|table| table.entries()).unwrap_or_default();
    let decode = |value: Part<'_>| {
        BASE64_STANDARD.decode(value.text()?.split_whitespace().collect::<String>()).ok().or_else(|| {
            // With no place, because the line would be shown.
            let message = format!(
                "cannot load {}: {} in {} is not base64",
                value.subject,
                value.path,
                value.report.locate(&value.node.at)
            );
            value.report.error(None, message, Some(format!("plain text goes under {plain}")));
            None
        })
    };
    let decoded = entries(encoded).into_iter().filter_map(|(key, value)| Some((key, decode(value)?)));
    decoded.chain(entries(plain).into_iter().filter_map(|(key, value)| Some((key, value.text()?.into())))).collect()
}
