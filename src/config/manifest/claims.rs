//! PersistentVolumeClaims.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::object::{CLAIM_KIND, METADATA, Object};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::config::syntax::replica::expand_replica;

const SPEC: KnownFields<'_> = KnownFields {
    read: "volumeMode resources selector",
    ignored: "accessModes storageClassName volumeName volumeAttributesClassName",
    refused: "dataSource dataSourceRef",
};

/// The claims of all the manifests.
pub struct Claims<'a> {
    declared: BTreeMap<&'a str, Vec<&'a Object<'a>>>,
    /// The namespace of the first workload that uses each claim and has a namespace.
    namespaces: RefCell<BTreeMap<String, String>>,
}

/// The workload that mounts a claim.
#[derive(Clone, Copy)]
pub struct ClaimUser<'a> {
    pub namespace: Option<&'a str>,
    pub replicas: Option<u32>,
}

impl<'a> Claims<'a> {
    pub fn new(objects: &'a [Object<'a>]) -> Self {
        let mut declared = BTreeMap::<_, Vec<_>>::new();
        for claim in objects.iter().filter(|object| object.kind == CLAIM_KIND) {
            declared.entry(claim.name).or_default().push(claim);
        }
        Self { declared, namespaces: RefCell::default() }
    }

    /// Returns the name of the claim that a `claimName` refers to. A claim that nothing uses is not checked.
    pub fn find(&self, reference: &ManifestField<'_>, user: ClaimUser<'_>) -> Option<String> {
        let name = reference.value().claim_name(reference.text()?.trim())?;
        let declared = self.declared.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        reference.value().charge(declared.len())?;
        // An object with no namespace is in whichever it is applied to.
        let namespace = user.namespace;
        let is_in_reach = |claim: &&&Object<'_>| claim.namespace.zip(namespace).is_none_or(|(its, ours)| its == ours);
        match declared.iter().filter(is_in_reach).max_by_key(|claim| claim.namespace == namespace) {
            Some(claim) => check(&claim.root),
            None => reference.warn(format_args!(
                "there is no {CLAIM_KIND} {name:?} in its namespace; the volume of that name is used, or made empty"
            )),
        }
        self.keep_to_namespace(&name, reference, user)?;
        Some(name)
    }

    /// Refuses a name that another namespace uses. On a cluster those would be two volumes, and here one folder.
    pub fn keep_to_namespace(&self, name: &str, at: &ManifestField<'_>, user: ClaimUser<'_>) -> Option<()> {
        let Some(namespace) = user.namespace else { return Some(()) };
        let count = user.replicas.filter(|_| expand_replica(name, 0) != name).unwrap_or(1);
        for name in (0..count).map(|index| expand_replica(name, index)) {
            at.value().charge(2 * STRING + name.len() + namespace.len())?;
            if self.namespaces.borrow_mut().entry(name.clone()).or_insert_with(|| namespace.to_owned()) != namespace {
                return at.fail(format_args!("another namespace has a claim {name:?} too; rename one of them"));
            }
        }
        Some(())
    }
}

/// Checks that a claim, or a template for one, asks for nothing that an empty folder cannot give.
pub fn check(claim: &ManifestField<'_>) {
    if let Some(metadata) = claim.clone().with_fields("apiVersion kind metadata spec status").get("metadata") {
        metadata.with_fields(METADATA);
    }
    // By their bare names these would be taken for a container's limits and a Service's selector, which do count.
    for (path, what) in [("spec.resources", "a claim's size"), ("spec.selector", "a claim's selector")] {
        if let Some(field) = claim.get(path).filter(|field| !field.is_off()) {
            field.ignore(what);
        }
    }
    let mode = claim.get("spec").and_then(|spec| spec.with_fields(SPEC).get("volumeMode"));
    if let Some(mode) = mode.filter(|mode| mode.text() != Some("Filesystem")) {
        mode.unsupported::<()>(", except as Filesystem");
    }
}
