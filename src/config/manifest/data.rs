//! ConfigMaps and Secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::object::{DATA_KINDS, EXPAND, Object};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::ManifestField;
use crate::spec::Text;

pub type Values<'a> = BTreeMap<&'a str, DataValue>;

/// One value of a ConfigMap or a Secret, which all the volumes and variables that use it share.
pub struct DataValue {
    pub bytes: Arc<[u8]>,
    /// The value as a variable has it, unless it is not text.
    pub text: Option<Text>,
    /// Whether `{replica}` expands in a variable that has it.
    pub expands: bool,
}

impl DataValue {
    fn new(kind: &str, bytes: &[u8], expands: bool) -> Self {
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        Self {
            expands,
            bytes: bytes.into(),
            text: text.map(|text| if kind == "Secret" { Text::secret(text) } else { text.into() }),
        }
    }
}

/// The objects of one kind and name, by namespace.
type ByNamespace<'a> = BTreeMap<Option<&'a str>, DataObject<'a>>;

struct DataObject<'a> {
    /// The object's position among all the objects.
    position: usize,
    values: Values<'a>,
}

/// The ConfigMaps and Secrets of all the manifests, each with its decoded values.
pub struct DataObjects<'a> {
    objects: BTreeMap<ObjectName<'a>, ByNamespace<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ObjectName<'a> {
    kind: &'a str,
    name: &'a str,
}

impl<'a> DataObjects<'a> {
    pub fn new(objects: &'a [Object<'a>]) -> Self {
        let mut all: BTreeMap<_, ByNamespace<'_>> = BTreeMap::new();
        let data = objects.iter().enumerate().filter(|(_, object)| DATA_KINDS.contains(&object.kind));
        // A chart may have a copy of an object for its hooks, which counts only if there is no other.
        let (hooks, ordinary): (Vec<_>, Vec<_>) = data.partition(|(_, object)| object.is_later_hook);
        for (position, object) in ordinary.into_iter().chain(hooks) {
            // Each of an object's two maps has a node of its own.
            const MAPS: usize = 1024;
            if object.root.value().charge(MAPS).is_none() {
                break;
            }
            let by_namespace = all.entry(ObjectName { kind: object.kind, name: object.name }).or_default();
            if object.is_later_hook && by_namespace.contains_key(&object.namespace) {
                continue;
            }
            if by_namespace.insert(object.namespace, DataObject { position, values: values(object) }).is_some() {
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
        match self.named(kind, name, reference, user) {
            Some(values) => Some(values),
            None if reference.flag("optional") == Some(true) => None,
            None => reference.value().fail(
                format_args!("there is no {kind} {name:?}"),
                Some("put it in this file, or in another that is included".to_owned()),
            ),
        }
    }

    /// Returns the values of an object, and reports nothing if it is missing.
    pub fn named<'s>(
        &'s self,
        kind: &'s str,
        name: &'s str,
        at: &ManifestField<'_>,
        user: &Object<'s>,
    ) -> Option<&'s Values<'s>> {
        let objects: &BTreeMap<_, ByNamespace<'s>> = &self.objects;
        let by_namespace = objects.get(&ObjectName { kind, name })?;
        // An object with no namespace is in whichever it is applied to.
        let found = by_namespace.get(&user.namespace).or_else(|| match user.namespace {
            Some(_) => by_namespace.get(&None),
            None => {
                at.value().charge(by_namespace.len())?;
                by_namespace.values().max_by_key(|object| object.position)
            }
        });
        Some(&found?.values)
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
    let annotations = object.root.get("metadata.annotations");
    let expands = annotations.and_then(|annotations| annotations.flag(EXPAND)) != Some(false);
    let keep = |bytes: &[u8]| {
        // Reading the value has paid for one of its two forms.
        object.root.value().charge(2 * STRING + bytes.len())?;
        Some(DataValue::new(object.kind, bytes, expands))
    };
    let decoded = entries(encoded).into_iter().filter_map(|(key, value)| Some((key, keep(&decode(value)?)?)));
    decoded
        .chain(entries(plain).into_iter().filter_map(|(key, value)| Some((key, keep(value.text()?.as_bytes())?))))
        .collect()
}
