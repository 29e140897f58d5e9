//! The init container and the volume that bring dacapo into a pod.

use serde_json::json;

use super::documents::Node;
use super::names::{all_containers, name_of, unused};
use super::options::Options;

const CONTAINER: &str = "dacapo-install";
const VOLUME: &str = "dacapo";
const FOLDER: &str = "/.dacapo";
/// The user of dacapo's image.
const NON_ROOT: i64 = 65532;

fn install_command(options: &Options) -> serde_json::Value {
    let folder = format!("{FOLDER}/");
    if options.needs_whole_binary {
        json!(["dacapo", "install", folder])
    } else {
        json!(["dacapo", "install", "--run-only", folder])
    }
}

/// Adds the init container and its volume, unless an earlier pass has. Returns the volume's name.
pub fn add(pod: &mut Node, claims: &[String], wrapped: &Node, options: &Options) -> String {
    if let Some(volume) = earlier_volume(pod, options) {
        return volume.to_owned();
    }
    let volumes = pod.get("volumes").items().iter().filter_map(name_of);
    let volume = unused(VOLUME, volumes.chain(claims.iter().map(String::as_str)));
    let mut installer = Node::from(json!({ "name": unused(CONTAINER, all_containers(pod).filter_map(name_of)) }));
    installer.set("image", json!(options.image));
    installer.set("command", install_command(options));
    if let Some(resources) = resources(wrapped) {
        installer.set("resources", resources);
    }
    installer.set("securityContext", security_context(pod.get("securityContext"), wrapped.get("securityContext")));
    installer.push("volumeMounts", json!({ "name": volume, "mountPath": FOLDER }));
    pod.push("initContainers", installer);
    pod.push("volumes", json!({ "name": volume, "emptyDir": {} }));
    volume
}

/// Mounts the volume in a container, and returns the path that dacapo has there.
pub fn mount(container: &mut Node, volume: &str) -> String {
    let mounts = container.get("volumeMounts").items().iter().filter_map(|mount| mount.get("mountPath").text());
    // Nothing can be mounted below a read-only folder either.
    let top_folders = mounts.filter_map(|path| path.split('/').find(|name| !name.is_empty()));
    let folder = format!("/{}", unused(FOLDER.trim_start_matches('/'), top_folders));
    container.push("volumeMounts", json!({ "name": volume, "mountPath": folder, "readOnly": true }));
    format!("{folder}/dacapo")
}

fn earlier_volume<'a>(pod: &'a Node, options: &Options) -> Option<&'a str> {
    let is_ours = |it: &&Node| {
        it.get("image").text() == Some(&options.image) && it.get("command").to_json() == install_command(options)
    };
    name_of(pod.get("initContainers").items().iter().find(is_ours)?.get("volumeMounts").items().first()?)
}

/// With the wrapped container's figures, the pod keeps its size and its QoS class, and whatever quota or LimitRange
/// admitted that container admits this one.
fn resources(wrapped: &Node) -> Option<Node> {
    let figures = |bound: &'static str| {
        let given = wrapped.get("resources").get(bound);
        Node::table_of(["cpu", "memory", "ephemeral-storage"].map(|name| (name, Some(given.get(name).clone()))))
    };
    Node::table_of(["requests", "limits"].map(|bound| (bound, figures(bound))))
}

/// This meets the `restricted` level whatever the pod has, and leaves to the pod what it can.
fn security_context(of_pod: &Node, of_wrapped: &Node) -> Node {
    let mut context = Node::from(json!({
        "allowPrivilegeEscalation": false,
        "capabilities": { "drop": ["ALL"] },
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
    }));
    // No user is named without need, since a cluster may allow each namespace only its own range of them.
    match (of_wrapped.get("runAsUser").integer(), of_pod.get("runAsUser").integer()) {
        (Some(user @ 1..), _) => context.set("runAsUser", json!(user)),
        (_, Some(0)) => context.set("runAsUser", json!(NON_ROOT)),
        _ => {}
    }
    if of_pod.get("seccompProfile").is_null() {
        context.set("seccompProfile", json!({ "type": "RuntimeDefault" }));
    }
    context
}
