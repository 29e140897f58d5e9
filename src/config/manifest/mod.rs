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
mod rules;
mod security;
mod template;
mod volumes;
mod workload;

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::builder::config::ConfigBuilder;
use super::builder::process::ProcessBuilder;
use super::syntax::manifest_field::{IgnoredFields, ManifestField};
use super::syntax::node::{Node, Value};
use super::syntax::report::Report;
use claims::Claims;
use data::DataObjects;
use object::{WORKLOAD_KINDS, collect_objects};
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
    let names: BTreeSet<_> = objects.iter().map(|object| (Some(object.kind), Some(object.name))).collect();
    for object in objects.iter().filter(|object| WORKLOAD_KINDS.contains(&object.kind) && !object.is_later_hook) {
        // `kubectl get all` has a Deployment's pods beside it, and they are not to run twice.
        let owners = object.root.items("metadata.ownerReferences");
        if !owners.iter().any(|owner| names.contains(&(owner.text_at("kind"), owner.text_at("name")))) {
            workload::read(object, &context, config);
        }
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
