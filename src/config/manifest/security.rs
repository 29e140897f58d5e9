//! A container's `securityContext`, laid over its pod's.

use std::path::{Component, Path};

use super::template::Template;
use crate::config::builder::confinement::{NEEDS_PERMISSION, PERMISSION_HELP};
use crate::config::builder::process::ProcessBuilder;
use crate::config::keys::confinement::sysctl;
use crate::config::keys::container::capabilities;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{Capabilities, Propagation, Seccomp};

const SECURITY: KnownFields<'_> = KnownFields {
    read: "runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation capabilities \
        seccompProfile appArmorProfile procMount privileged",
    ignored: "windowsOptions",
    refused: "seLinuxOptions",
};
/// The kubelet looks for a `Localhost` profile here.
const SECCOMP_FOLDER: &str = "/var/lib/kubelet/seccomp";

pub fn read(container: &ManifestField<'_>, template: &Template<'_>, process: &mut ProcessBuilder) {
    let own = container.get("securityContext").map(|security| security.with_fields(SECURITY));
    // A key is read from the first table that has it: the container's, or else the pod's.
    let having = |key| own.iter().chain(&template.security).find(|table| table.get(key).is_some());
    let flag = |key| having(key).and_then(|table| table.flag(key));
    let id = |key| having(key).and_then(|table| table.count(key));

    let filled = |key| own.iter().chain(&template.security).find_map(|table| table.get(key).filter(|it| !it.is_off()));

    if let Some(field) = filled("procMount").filter(|field| field.text() != Some("Default")) {
        field.unsupported::<()>(", except as Default");
    }
    if let Some(profile) = filled("appArmorProfile") {
        check_app_armor(profile, template);
    }
    read_sysctls(template, process);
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

    let is_granted = |table: &ManifestField<'_>, key| {
        table.flag(key) == Some(true) && table.get(key).and_then(|field| permit(&field, template)).is_some()
    };
    let confinement = &mut settings.confinement;
    confinement.host_pid = is_granted(&template.spec, "hostPID");
    confinement.host_ipc = is_granted(&template.spec, "hostIPC");
    confinement.privileged = own.as_ref().is_some_and(|own| is_granted(own, "privileged"));
    confinement.seccomp = filled("seccompProfile").and_then(seccomp);
    let policy = filled("supplementalGroupsPolicy");
    confinement.strict_groups = policy.and_then(|it| it.one_of(&[("Merge", false), ("Strict", true)])) == Some(true);
    if confinement.privileged {
        // On a cluster too, privilege outranks both of these.
        (confinement.seccomp, settings.capabilities) = (None, Capabilities::default());
    }

    let need_a_container = [
        ("runAsNonRoot", settings.non_root && id("runAsUser").is_none_or(|id| id == 0)),
        ("readOnlyRootFilesystem", settings.read_only),
        ("allowPrivilegeEscalation", settings.no_new_privileges),
        ("capabilities", settings.capabilities != Capabilities::default()),
        ("supplementalGroups", !settings.groups.is_empty()),
        ("fsGroup", true),
        ("seccompProfile", settings.confinement.seccomp.is_some()),
        ("sysctls", !settings.confinement.sysctls.is_empty()),
        ("supplementalGroupsPolicy", settings.confinement.strict_groups),
    ];
    for (key, _) in need_a_container.into_iter().filter(|(_, is_set)| *is_set && template.on_host) {
        if let Some(field) = having(key).and_then(|table| table.get(key)) {
            field.unsupported::<()>(" with dacapo/runtime: host");
        }
    }
}

fn seccomp(profile: ManifestField<'_>) -> Option<Seccomp> {
    let profile = profile.with_fields("type localhostProfile");
    let file = profile.get("localhostProfile").filter(|file| !file.is_off());
    match (profile_type(&profile)?, file) {
        (ProfileType::Unconfined, None) => None,
        (ProfileType::RuntimeDefault, None) => Some(Seccomp::Default),
        (ProfileType::Localhost, None) => profile.fail("it has no localhostProfile"),
        (ProfileType::Localhost, Some(file)) => {
            let path = Path::new(file.text()?);
            if path.components().all(|step| matches!(step, Component::Normal(_) | Component::CurDir)) {
                Some(Seccomp::File(Path::new(SECCOMP_FOLDER).join(path)))
            } else {
                file.fail(format_args!("it must be a path below {SECCOMP_FOLDER}, relative and with no `..`"))
            }
        }
        (_, Some(file)) => file.fail("it is only for the type Localhost"),
    }
}

#[derive(Clone, Copy)]
enum ProfileType {
    Unconfined,
    RuntimeDefault,
    Localhost,
}

fn profile_type(profile: &ManifestField<'_>) -> Option<ProfileType> {
    use ProfileType::*;
    let types = [("Unconfined", Unconfined), ("RuntimeDefault", RuntimeDefault), ("Localhost", Localhost)];
    profile.require("type")?.one_of(&types)
}

/// Many charts ask for `RuntimeDefault` as a matter of course. A profile of the workload's own is one that it relies on.
fn check_app_armor(profile: ManifestField<'_>, template: &Template<'_>) -> Option<()> {
    let profile = profile.with_fields("type localhostProfile");
    match profile_type(&profile)? {
        ProfileType::Unconfined => {}
        ProfileType::RuntimeDefault if template.on_host => profile.unsupported(" with dacapo/runtime: host")?,
        ProfileType::RuntimeDefault => profile.warn("it is not enforced, because dacapo applies no AppArmor profile"),
        ProfileType::Localhost => profile.get("type")?.unsupported(", except as Unconfined or RuntimeDefault")?,
    }
    Some(())
}

/// Each container sets the pod's sysctls as it starts.
fn read_sysctls(template: &Template<'_>, process: &mut ProcessBuilder) {
    for item in template.security.iter().flat_map(|pod| pod.items("sysctls")) {
        let item = item.with_fields("name value");
        if let Some((name, value)) = item.require("name").and_then(|name| name.text()).zip(item.require("value")) {
            process.container.confinement.sysctls.extend(sysctl(name, &value.value()));
            process.given.entry("sysctls").or_insert_with(|| item.node.at.clone());
        }
    }
}

/// Reports a field that opens the host to a container, unless the daemon allows that.
fn permit(field: &ManifestField<'_>, template: &Template<'_>) -> Option<()> {
    if template.on_host {
        field.unsupported(" with dacapo/runtime: host")
    } else if template.context.daemon.allow_privileged {
        Some(())
    } else {
        field.value().fail(format_args!("it {NEEDS_PERMISSION}"), Some(PERMISSION_HELP.to_owned()))
    }
}

pub fn propagation(mount: &ManifestField<'_>, template: &Template<'_>) -> Option<Propagation> {
    let field = mount.get("mountPropagation").filter(|field| !field.is_off())?;
    let propagation = field.one_of(&[
        ("None", None),
        ("HostToContainer", Some(Propagation::HostToContainer)),
        ("Bidirectional", Some(Propagation::Bidirectional)),
    ])??;
    permit(&field, template).map(|()| propagation)
}
