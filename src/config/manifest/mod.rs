//! Kubernetes manifests. Each workload becomes a pod, and each of its containers a process named `POD.CONTAINER`.

mod checks;
mod claims;
mod container;
mod data;
mod downward;
mod env;
mod network;
mod object;
mod pod;
mod pull_secrets;
mod rules;
mod security;
mod template;
mod volumes;
mod workload;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use super::builder::config::ConfigBuilder;
use super::builder::process::ProcessBuilder;
use super::syntax::manifest_field::{IgnoredFields, ManifestField};
use super::syntax::node::{Node, Value};
use super::syntax::report::Report;
use claims::Claims;
use data::DataObjects;
use object::{Object, WORKLOAD_KINDS, collect_objects};
use template::Context;

/// Adds the workloads of the manifests to `config`. A manifest is a list of documents; other files are passed over.
pub fn read(files: &[Node], defaults: &ProcessBuilder, config: &mut ConfigBuilder, report: &Report) {
    let ignored = IgnoredFields::default();
    let mut objects = Vec::new();
    for node in
        files.iter().flat_map(|file| if let Value::List(documents) = &file.value { &documents[..] } else { &[] })
    {
        collect_objects(
            ManifestField { node, path: String::new(), subject: "the manifest".into(), report, ignored: &ignored },
            &mut objects,
        );
    }
    config.has_secrets = objects.iter().any(|object| object.kind == "Secret");
    let context = Context {
        defaults,
        data: DataObjects::new(&objects),
        claims: Claims::new(&objects),
        ports: RefCell::default(),
        daemon: config.daemon.clone(),
    };
    let workloads = workloads(&objects);
    for (object, name) in workloads.iter().zip(pod_names(&workloads)) {
        workload::read(object, &name, &context, config);
    }
    network::read_objects(&objects, &context, config);

    let ignored = ignored.borrow();
    if let Some(first) = ignored.first() {
        let all: Vec<&str> = ignored.iter().map(|field| field.what.as_str()).collect();
        report.warning(
            Some(&first.first_seen),
            format!("these mean nothing on one host, and are ignored: {}", all.join(", ")),
            None,
        );
    }
}

/// A cluster tells workloads of one name apart by their namespaces and kinds, so those are added where they differ.
fn pod_names(workloads: &[&Object<'_>]) -> Vec<String> {
    let mut namesakes: BTreeMap<&str, BTreeMap<&str, BTreeSet<&str>>> = BTreeMap::new();
    for object in workloads {
        namesakes.entry(object.name).or_default().entry(object.namespace_or_default()).or_default().insert(object.kind);
    }
    let pod_name = |object: &&Object<'_>| {
        let (kinds_by_namespace, namespace) = (&namesakes[object.name], object.namespace_or_default());
        let mut name = object.name.to_owned();
        if kinds_by_namespace.len() > 1 {
            name = format!("{name}.{namespace}");
        }
        if kinds_by_namespace[namespace].len() > 1 {
            name = format!("{name}.{}", object.kind.to_lowercase());
        }
        name
    };
    workloads.iter().map(pod_name).collect()
}

/// Returns the objects that are to run. `kubectl get all` has a Deployment's pods beside it, and they are not to run twice.
fn workloads<'o, 'a>(objects: &'o [Object<'a>]) -> Vec<&'o Object<'a>> {
    let names: BTreeSet<_> = objects.iter().map(|object| (Some(object.kind), Some(object.name))).collect();
    let is_owned = |object: &Object<'_>| {
        let owners = object.root.items("metadata.ownerReferences");
        owners.iter().any(|owner| names.contains(&(owner.text_at("kind"), owner.text_at("name"))))
    };
    objects
        .iter()
        .filter(|object| WORKLOAD_KINDS.contains(&object.kind) && !object.is_later_hook && !is_owned(object))
        .collect()
}
