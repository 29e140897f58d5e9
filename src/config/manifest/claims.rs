//! PersistentVolumeClaims.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::object::{CLAIM_KIND, Object};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};

const SPEC: KnownFields<'_> = KnownFields {
    read: "volumeMode",
    ignored: "accessModes resources storageClassName volumeName selector volumeAttributesClassName",
    refused: "dataSource dataSourceRef",
};

/// The claims of all the manifests.
pub struct Claims<'a> {
    declared: BTreeMap<&'a str, &'a Object<'a>>,
    /// The namespace of the first workload that uses each claim and has a namespace.
    namespaces: RefCell<BTreeMap<String, String>>,
}

impl<'a> Claims<'a> {
    pub fn new(objects: &'a [Object<'a>]) -> Self {
        let claims = objects.iter().filter(|object| object.kind == CLAIM_KIND);
        Self { declared: claims.map(|object| (object.name, object)).collect(), namespaces: RefCell::default() }
    }

    /// Returns the name of the claim that a `claimName` refers to. A claim that nothing uses is not checked.
    pub fn find(&self, reference: &ManifestField<'_>, user: &Object<'_>) -> Option<String> {
        let name = reference.value().claim_name(reference.text()?.trim())?;
        match self.declared.get(name.as_str()) {
            Some(claim) => check_spec(&claim.root),
            None => reference.warn(format_args!(
                "there is no {CLAIM_KIND} {name:?} in the config; the volume of that name is used, or made empty"
            )),
        }
        // On a cluster these would be two volumes, and here they would be one folder.
        if let Some(namespace) = user.namespace {
            reference.value().charge(2 * STRING + name.len() + namespace.len())?;
            if self.namespaces.borrow_mut().entry(name.clone()).or_insert_with(|| namespace.to_owned()) != namespace {
                return reference.fail(format_args!("another namespace has a claim {name:?} too; rename one of them"));
            }
        }
        Some(name)
    }
}

/// Checks that a claim, or a template for one, asks for nothing that an empty folder cannot give.
pub fn check_spec(claim: &ManifestField<'_>) {
    let mode = claim.get("spec").and_then(|spec| spec.with_fields(SPEC).get("volumeMode"));
    if let Some(mode) = mode.filter(|mode| mode.text() != Some("Filesystem")) {
        mode.unsupported::<()>(", except as Filesystem");
    }
}
