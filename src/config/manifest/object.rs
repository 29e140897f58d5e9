//! Finding the Kubernetes objects in the documents of a manifest.

use crate::config::syntax::field::shortened;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::config::syntax::node::Value;
use crate::spec::words::nearest;

pub const WORKLOAD_KINDS: [&str; 8] =
    ["Pod", "Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"];
pub const DATA_KINDS: [&str; 2] = ["ConfigMap", "Secret"];
pub const NETWORK_KINDS: [&str; 2] = ["Service", "NetworkPolicy"];
pub const CLAIM_KIND: &str = "PersistentVolumeClaim";

pub const METADATA: &str = "name generateName namespace labels annotations uid resourceVersion generation \
    creationTimestamp deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink";

pub struct Object<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    pub root: ManifestField<'a>,
    /// Whether it is a Helm hook that an install does not apply.
    pub is_later_hook: bool,
}

/// With the value `false`, this annotation leaves `{replica}` in an object's texts as it is.
pub const EXPAND: &str = "dacapo/expand";

impl<'a> Object<'a> {
    pub fn namespace_or_default(&self) -> &'a str {
        self.namespace.filter(|namespace| !namespace.is_empty()).unwrap_or("default")
    }
}

/// Adds the object that `root` is, or those that it lists, to `objects`.
pub fn collect_objects<'a>(root: ManifestField<'a>, objects: &mut Vec<Object<'a>>) -> Option<()> {
    root.value().entries()?;
    let kind = root.require("kind")?.text()?.trim();
    if kind.ends_with("List") && root.get("items").is_some() {
        for item in root.items("items") {
            collect_objects(ManifestField { path: String::new(), ..item }, objects);
        }
        return Some(());
    }
    let known = WORKLOAD_KINDS.into_iter().chain(DATA_KINDS);
    match nearest(kind, known) {
        _ if kind == CLAIM_KIND || NETWORK_KINDS.contains(&kind) => return collect_unchecked(kind, root, objects),
        Some(known) if known == kind => {}
        Some(known) => {
            return root
                .get("kind")?
                .value()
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
    let root = ManifestField { subject: format!("{kind} {:?}", shortened(name)).into(), ..root };
    let hooks = root.get("metadata.annotations").and_then(|annotations| annotations.key("helm.sh/hook"));
    let later_hooks = hooks.filter(|hooks| text_if_any(hooks).is_some_and(|hooks| !lists_install_hook(hooks)));
    if let Some(hooks) = later_hooks.as_ref().filter(|_| WORKLOAD_KINDS.contains(&kind)) {
        hooks.warn("it lists no install hook, so the object is passed over");
        objects.push(Object { kind, name, namespace: None, root, is_later_hook: true });
        return Some(());
    }
    root.get("metadata")?.with_fields(METADATA);
    let fields = match kind {
        "ConfigMap" => "apiVersion kind metadata data binaryData immutable",
        "Secret" => "apiVersion kind metadata data stringData type immutable",
        _ => "apiVersion kind metadata spec status",
    };
    objects.push(Object {
        kind,
        name,
        namespace: root.text_at("metadata.namespace"),
        root: root.with_fields(KnownFields::from(fields)),
        is_later_hook: later_hooks.is_some(),
    });
    Some(())
}

/// Nothing is checked here, because release 0.1.0 loaded any Service, and any claim that no workload used.
fn collect_unchecked<'a>(kind: &'a str, root: ManifestField<'a>, objects: &mut Vec<Object<'a>>) -> Option<()> {
    let text_at = |path| text_if_any(&root.get(path)?);
    let Some(name) = text_at("metadata.name").map(str::trim) else {
        root.ignore(kind);
        return None;
    };
    let namespace = text_at("metadata.namespace");
    let root = ManifestField { subject: format!("{kind} {:?}", shortened(name)).into(), ..root };
    objects.push(Object { kind, name, namespace, root, is_later_hook: false });
    Some(())
}

/// Reads a single value, and reports no error for a list or a table.
pub fn text_if_any<'a>(field: &ManifestField<'a>) -> Option<&'a str> {
    if let Value::Text(text) | Value::Bare(text) = &field.node.value { Some(text) } else { None }
}

/// `helm template` prints every hook, and one that is meant for a deletion or a test must not run at the start.
fn lists_install_hook(hooks: &str) -> bool {
    hooks.split(',').any(|hook| ["pre-install", "post-install"].iter().any(|it| hook.trim().eq_ignore_ascii_case(it)))
}
