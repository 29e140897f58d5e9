//! Kubernetes manifests. Each workload becomes a pod, and each of its containers a process named `POD.CONTAINER`.

mod checks;
mod container;
mod data;
mod env;
pub mod part;
mod template;
mod volumes;
mod workload;

use std::collections::BTreeMap;

use super::assemble::Assembly;
use super::draft::Draft;
use super::node::{Node, Value};
use super::report::Report;
use crate::spec::words::nearest;
use data::Data;
use part::{Fields, Ignored, Part};

const METADATA: &str = "name generateName namespace labels annotations uid resourceVersion generation creationTimestamp \
    deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink";

struct Object<'a> {
    kind: &'a str,
    name: &'a str,
    namespace: Option<&'a str>,
    root: Part<'a>,
}

/// What the workloads of all the files have in common.
struct Context<'a> {
    defaults: &'a Draft,
    data: Data<'a>,
    /// Who has declared each protocol and port.
    ports: std::cell::RefCell<BTreeMap<(String, u32), String>>,
}

/// A file's documents are a list; other files are passed over.
pub fn read(files: &[Node], defaults: &Draft, assembly: &mut Assembly, report: &Report) {
    let (ignored, mut objects) = (Ignored::default(), Vec::new());
    for node in
        files.iter().flat_map(|file| if let Value::List(documents) = &file.value { &documents[..] } else { &[] })
    {
        gather(
            Part { node, path: String::new(), subject: "the manifest".into(), report, ignored: &ignored },
            &mut objects,
        );
    }
    assembly.has_secrets = objects.iter().any(|object| object.kind == "Secret");
    let context = Context { defaults, data: Data::new(&objects), ports: Default::default() };
    let names: std::collections::BTreeSet<_> =
        objects.iter().map(|object| (Some(object.kind), Some(object.name))).collect();
    for object in objects.iter().filter(|object| workload::KINDS.contains(&object.kind)) {
        // `kubectl get all` has a Deployment's pods beside it, and they are not to run twice.
        let owners = object.root.items("metadata.ownerReferences");
        if !owners.iter().any(|owner| names.contains(&(owner.text_at("kind"), owner.text_at("name")))) {
            workload::read(object, &context, assembly);
        }
    }

    let ignored = ignored.borrow();
    if let Some((_, first)) = ignored.first() {
        let all: Vec<&str> = ignored.iter().map(|(what, _)| what.as_str()).collect();
        report.warning(
            Some(first),
            format!("these mean nothing on one host, and are ignored: {}", all.join(", ")),
            None,
        );
    }
}

fn gather<'a>(root: Part<'a>, objects: &mut Vec<Object<'a>>) -> Option<()> {
    root.field().entries()?;
    let kind = root.require("kind")?.text()?.trim();
    if kind.ends_with("List") && root.get("items").is_some() {
        root.items("items").into_iter().for_each(|item| _ = gather(Part { path: String::new(), ..item }, objects));
        return Some(());
    }
    let known = workload::KINDS.into_iter().chain(data::KINDS);
    match nearest(kind, known) {
        Some(known) if known == kind => {}
        Some(known) => {
            return root
                .get("kind")?
                .field()
                .fail(format_args!("{kind:?} is not a kind"), Some(format!("did you mean {known:?}?")));
        }
        None => {
            root.ignore(&kind.escape_debug().to_string());
            return None;
        }
    }
    let name = root
        .get("metadata.generateName")
        .filter(|_| root.get("metadata.name").is_none())
        .or_else(|| root.require("metadata.name"))?;
    let name = name.text()?.trim().trim_end_matches('-');
    let root = Part { subject: format!("{kind} {:?}", super::field::shortened(name)).into(), ..root };
    root.get("metadata")?.with(METADATA);
    let fields = match kind {
        "ConfigMap" => "apiVersion kind metadata data binaryData immutable",
        "Secret" => "apiVersion kind metadata data stringData type immutable",
        _ => "apiVersion kind metadata spec status",
    };
    objects.push(Object {
        kind,
        name,
        namespace: root.text_at("metadata.namespace"),
        root: root.with(Fields::from(fields)),
    });
    Some(())
}
