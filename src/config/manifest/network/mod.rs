//! A pod's network, its ports and its names, and the Services that lead to it.

mod metadata;
mod mode;
mod names;
mod ports;
mod service;

use super::object::Object;
use super::template::{Context, Template};
use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::pod::PodBuilder;
use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::manifest_field::ManifestField;
use crate::spec::{HOST_IP, NetworkMode, POD_IP};
use mode::{HOW_TO_BE_PRIVATE, is_private};

pub fn read_objects(objects: &[Object<'_>], context: &Context<'_>, config: &mut ConfigBuilder) {
    let has_private_network = config.has_private_network();
    let is_private_by_default = context.defaults.network.unwrap_or(context.daemon.network) == NetworkMode::Private;
    let help = (!is_private_by_default).then_some(HOW_TO_BE_PRIVATE);
    for object in objects.iter().filter(|object| !object.is_later_hook) {
        let warn = |cause: &str, help: Option<&str>| {
            let at = object.root.get("metadata.name").unwrap_or(object.root.clone());
            at.report.warning(Some(&at.node.at), format!("{}: {cause}", at.subject), help.map(str::to_owned));
        };
        match object.kind {
            "Service" if has_private_network => service::read(object, config).unwrap_or_default(),
            "Service" => warn("its name will not resolve, because no pod is on a private network", help),
            "NetworkPolicy" => warn("it is not enforced, so it keeps nothing from reaching a pod", None),
            _ => {}
        }
    }
}

/// Gives the one pod of a StatefulSet with no `replicas` the name that it has in a cluster, by which others look it up.
/// On the host's network it keeps the name that release 0.1.0 gave it.
pub fn name_pod(template: &mut Template<'_>) {
    if template.owner.object.kind == "StatefulSet" && template.replicas.is_none() && is_private(template) {
        template.pod_name.push_str("-0");
    }
}

/// Reads what a pod says of its network, before its containers are read.
pub fn read_pod(template: &Template<'_>, pod: &mut PodBuilder) {
    pod.metadata = Some(metadata::read(template));
}

pub fn read_container(container: &ManifestField<'_>, template: &Template<'_>, process: &mut ProcessBuilder) {
    process.network = Some(mode::of(template));
    process.container.names = names::read(template);
    ports::read(container, template, process);
}

/// The value of `status.podIP` and its like.
pub fn address(path: &ManifestField<'_>, template: &Template<'_>) -> String {
    if is_private(template) {
        let is_of_pod = path.text().is_some_and(|path| path.starts_with("status.podIP"));
        return if is_of_pod { POD_IP } else { HOST_IP }.to_owned();
    }
    path.warn("it is 127.0.0.1 here; give a value if others are to reach it");
    "127.0.0.1".to_owned()
}
