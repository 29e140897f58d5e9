//! A container's `securityContext`, laid over its pod's.

use super::template::Template;
use crate::config::builder::process::ProcessBuilder;
use crate::config::keys::container::capabilities;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{Capabilities, Propagation};

const SECURITY: KnownFields<'_> = KnownFields {
    read: "runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation capabilities \
        seccompProfile appArmorProfile procMount",
    ignored: "windowsOptions",
    refused: "privileged seLinuxOptions",
};
pub fn read(container: &ManifestField<'_>, template: &Template<'_>, process: &mut ProcessBuilder) {
    let own = container.get("securityContext").map(|security| security.with_fields(SECURITY));
    // A key is read from the first table that has it: the container's, or else the pod's.
    let having = |key| own.iter().chain(&template.security).find(|table| table.get(key).is_some());
    let flag = |key| having(key).and_then(|table| table.flag(key));
    let id = |key| having(key).and_then(|table| table.count(key));

    for (key, allowed) in
        [("seccompProfile.type", "Unconfined"), ("appArmorProfile.type", "Unconfined"), ("procMount", "Default")]
    {
        if let Some(field) = having(key).and_then(|table| table.get(key)).filter(|field| field.text() != Some(allowed))
        {
            field.unsupported::<()>(&format!(", except as {allowed}"));
        }
    }
    let (exec, settings) = (&mut process.spec.exec, &mut process.container);
    (exec.user, exec.group) = (id("runAsUser").map(|id| id.to_string()), id("runAsGroup").map(|id| id.to_string()));
    settings.non_root = flag("runAsNonRoot") == Some(true);
    settings.read_only = flag("readOnlyRootFilesystem") == Some(true);
    settings.no_new_privileges = flag("allowPrivilegeEscalation") == Some(false);
    let groups = template.security.iter().flat_map(|pod| pod.items("supplementalGroups"));
    settings.groups = groups.filter_map(|group| group.value().count()).chain(id("fsGroup")).collect();
    if let Some(changes) =
        own.as_ref().and_then(|own| own.get("capabilities")).map(|table| table.with_fields("add drop"))
    {
        let names = |key| changes.get(key).and_then(|names| capabilities(&names.value())).unwrap_or_default();
        (settings.capabilities.add, settings.capabilities.drop) = (names("add"), names("drop"));
    }

    let need_a_container = [
        ("runAsNonRoot", settings.non_root && id("runAsUser").is_none_or(|id| id == 0)),
        ("readOnlyRootFilesystem", settings.read_only),
        ("allowPrivilegeEscalation", settings.no_new_privileges),
        ("capabilities", settings.capabilities != Capabilities::default()),
        ("supplementalGroups", !settings.groups.is_empty()),
        ("fsGroup", true),
    ];
    for (key, _) in need_a_container.into_iter().filter(|(_, is_set)| *is_set && template.on_host) {
        if let Some(field) = having(key).and_then(|table| table.get(key)) {
            field.unsupported::<()>(" with dacapo/runtime: host");
        }
    }
}

pub fn propagation(mount: &ManifestField<'_>, _template: &Template<'_>) -> Option<Propagation> {
    mount.get("mountPropagation").filter(|field| field.text() != Some("None"))?.unsupported(", except as None")
}
