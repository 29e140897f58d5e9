//! ConfigMaps and Secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::object::{DATA_KINDS, Object};
use crate::config::syntax::manifest_field::ManifestField;

pub type Values<'a> = BTreeMap<&'a str, Vec<u8>>;

/// The ConfigMaps and Secrets of all the manifests, each with its decoded values.
pub struct DataObjects<'a> {
    objects: Vec<(&'a Object<'a>, Values<'a>)>,
}

impl<'a> DataObjects<'a> {
    pub fn new(objects: &'a [Object<'a>]) -> Self {
        let mut all: Vec<(&Object<'_>, _)> = Vec::new();
        for object in objects.iter().filter(|object| DATA_KINDS.contains(&object.kind)) {
            if all
                .iter()
                .any(|(it, _)| (it.kind, it.name, it.namespace) == (object.kind, object.name, object.namespace))
            {
                object.root.fail::<()>("it is defined twice");
            }
            all.push((object, values(object)));
        }
        Self { objects: all }
    }

    /// Returns the values of the object that `reference` names under `key`. A missing object is an error, unless the
    /// reference is optional.
    pub fn find(&self, kind: &str, reference: &ManifestField<'_>, key: &str, user: &Object<'_>) -> Option<&Values<'a>> {
        let name = reference.require(key)?.text()?;
        let named = self.objects.iter().filter(|(it, _)| it.kind == kind && it.name == name);
        // An object with no namespace is in whichever it is applied to.
        let found = named.filter(|(it, _)| it.namespace.zip(user.namespace).is_none_or(|(its, ours)| its == ours));
        match found.max_by_key(|(it, _)| it.namespace == user.namespace) {
            Some((_, values)) => Some(values),
            None if reference.flag("optional") == Some(true) => None,
            None => reference.value().fail(
                format_args!("there is no {kind} {name:?}"),
                Some("put it in this file, or in another that is included".to_owned()),
            ),
        }
    }
}

fn values<'a>(object: &Object<'a>) -> Values<'a> {
    let (encoded, plain) = if object.kind == "Secret" { ("data", "stringData") } else { ("binaryData", "data") };
    let entries = |key| object.root.get(key).map(|table| table.entries()).unwrap_or_default();
    let decode = |value: ManifestField<'_>| {
        BASE64_STANDARD.decode(value.text()?.split_whitespace().collect::<String>()).ok().or_else(|| {
            // The error has no place, because that would show the line, which may hold a secret.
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
