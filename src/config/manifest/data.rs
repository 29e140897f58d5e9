//! ConfigMaps and Secrets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::object::{DATA_KINDS, Object};
use crate::config::syntax::manifest_field::ManifestField;

pub type Values<'a> = BTreeMap<&'a str, Vec<u8>>;

/// The objects of one kind and name, by namespace, each with its position among all the objects.
type Namesakes<'a> = BTreeMap<Option<&'a str>, (usize, Values<'a>)>;

/// The ConfigMaps and Secrets of all the manifests, each with its decoded values.
pub struct DataObjects<'a> {
    /// The key is a kind and a name.
    objects: BTreeMap<(&'a str, &'a str), Namesakes<'a>>,
}

impl<'a> DataObjects<'a> {
    pub fn new(objects: &'a [Object<'a>]) -> Self {
        let mut all: BTreeMap<_, Namesakes<'_>> = BTreeMap::new();
        for (position, object) in objects.iter().enumerate().filter(|(_, object)| DATA_KINDS.contains(&object.kind)) {
            // Each of an object's two maps has a node of its own.
            const MAPS: usize = 1024;
            if object.root.value().charge(MAPS).is_none() {
                break;
            }
            let namesakes = all.entry((object.kind, object.name)).or_default();
            if namesakes.insert(object.namespace, (position, values(object))).is_some() {
                object.root.fail::<()>("it is defined twice");
            }
        }
        Self { objects: all }
    }

    /// Returns the values of the object that `reference` names under `key`. A missing object is an error, unless the
    /// reference is optional.
    pub fn find<'s>(
        &'s self,
        kind: &'s str,
        reference: &ManifestField<'s>,
        key: &str,
        user: &Object<'s>,
    ) -> Option<&'s Values<'s>> {
        let name = reference.require(key)?.text()?;
        let objects: &BTreeMap<_, Namesakes<'s>> = &self.objects;
        let found = objects.get(&(kind, name)).and_then(|namesakes| {
            // An object with no namespace is in whichever it is applied to.
            namesakes.get(&user.namespace).or_else(|| match user.namespace {
                Some(_) => namesakes.get(&None),
                None => {
                    reference.value().charge(namesakes.len())?;
                    namesakes.values().max_by_key(|(position, _)| position)
                }
            })
        });
        match found {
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
