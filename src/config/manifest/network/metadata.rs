//! The namespace, labels and names by which a Service knows a pod.
//!
//! On the host's network nothing here is an error, because release 0.1.0 did not read these fields.

use std::collections::BTreeMap;

use super::mode::is_private;
use crate::config::builder::service::{DEFAULT_NAMESPACE, PodMetadata};
use crate::config::manifest::object::Object;
use crate::config::manifest::template::Template;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::ManifestField;
use crate::config::syntax::node::{Node, Value};
use crate::spec::{LONGEST_LABEL, is_object_name};

pub fn read(template: &Template<'_>) -> PodMetadata {
    let name = template.owner.object.name;
    let (owner, object) = (template.owner, template.owner.object);
    let is_stateful = object.kind == "StatefulSet";
    let mut labels = labels(template).unwrap_or_default();
    if object.kind == "Job" {
        labels.extend(["job-name", "batch.kubernetes.io/job-name"].map(|key| (key.to_owned(), name.to_owned())));
    }
    let given = template.spec.get("hostname").and_then(|field| text_if_any(field.node)).filter(|it| !it.is_empty());
    let hostname = match given {
        Some(hostname) if !is_stateful => Some(hostname.to_lowercase()),
        _ if is_stateful || owner.is_indexed => Some(format!("{}-{{replica}}", name.to_lowercase())),
        _ => None,
    };
    if is_private(template) {
        let fields = [object.root.get("metadata.namespace"), subdomain_field(template)];
        for field in fields.into_iter().flatten().filter(|field| !field.is_off()) {
            dns_label(&field);
        }
    } else {
        for (field, what) in
            [(object.root.get("spec.serviceName"), "serviceName"), (template.spec.get("subdomain"), "subdomain")]
        {
            // A pod with hostNetwork still has its name in a Service, if others are private.
            if let Some(field) = field.filter(|it| !it.is_off() && !super::mode::is_private_by_default(template)) {
                field.ignore(what);
            }
        }
    }
    PodMetadata {
        name: name.to_owned(),
        namespace: namespace(object),
        labels,
        hostname,
        subdomain: subdomain(template),
        is_stateful,
    }
}

pub fn namespace(object: &Object<'_>) -> String {
    object.namespace.map(str::trim).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_NAMESPACE).to_lowercase()
}

pub fn subdomain(template: &Template<'_>) -> Option<String> {
    Some(text_if_any(subdomain_field(template)?.node)?.trim().to_lowercase()).filter(|name| !name.is_empty())
}

fn subdomain_field<'a>(template: &Template<'a>) -> Option<ManifestField<'a>> {
    let object = template.owner.object;
    if object.kind == "StatefulSet" { object.root.get("spec.serviceName") } else { template.spec.get("subdomain") }
}

fn labels(template: &Template<'_>) -> Option<BTreeMap<String, String>> {
    let field = template.root.get("metadata.labels")?;
    let Value::Table(entries) = &field.node.value else { return None };
    let labels = entries.iter().filter_map(|entry| {
        let value = text_if_any(&entry.node)?;
        field.value().charge(3 * STRING + entry.key.len() + value.len())?;
        Some((entry.key.clone(), value.to_owned()))
    });
    Some(labels.collect())
}

/// Reads a name that is one part of a name in DNS, and returns it in lower case.
pub fn dns_label(field: &ManifestField<'_>) -> Option<String> {
    let name = field.text()?.trim().to_lowercase();
    let is_valid = is_object_name(&name) && !name.contains('.') && name.len() <= LONGEST_LABEL;
    if is_valid {
        Some(name)
    } else {
        field.value().expected(format_args!("1 to {LONGEST_LABEL} letters, digits and '-'"))
    }
}

/// Reads a single value, and reports no error for a list or a table.
pub fn text_if_any(node: &Node) -> Option<&str> {
    if let Value::Text(text) | Value::Bare(text) = &node.value { Some(text) } else { None }
}
