//! One container, as a process.

use std::path::Path;

use super::env::Env;
use super::object::text_if_any;
use super::rules::restart_rule;
use super::template::Template;
use super::{checks, network, security, volumes};
use crate::config::builder::process::ProcessBuilder;
use crate::config::keys::container::image;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{Exec, Pull, Restart, Role};

const CONTAINER: KnownFields<'_> = KnownFields {
    read: "name image imagePullPolicy command args workingDir env envFrom ports resources volumeMounts securityContext \
        restartPolicy restartPolicyRules startupProbe livenessProbe readinessProbe lifecycle terminationMessagePath",
    ignored: "terminationMessagePolicy resizePolicy",
    refused: "volumeDevices stdin stdinOnce tty",
};
/// The tables of `[defaults]` that say when to start, stop and restart. The others say what to run, as a manifest does.
const POLICY_TABLES: [&str; 6] = ["backoff.", "loop.", "flap.", "quarantine.", "log.", "stop."];

/// Reads one container. The role that it returns is `Sidecar` for an init container that always restarts.
pub fn read(field: ManifestField<'_>, role: Role, template: &Template<'_>) -> Option<(ProcessBuilder, Role)> {
    let (field, owner) = (field.with_fields(CONTAINER), template.owner);
    let at = field.require("name")?;
    let name = at.value().name(&format!("{}.{}", template.name, at.value().name(at.text()?.trim())?))?;
    let defaults = template.context.defaults;
    field.value().charge(defaults.spec_size())?;
    let mut process = ProcessBuilder {
        name,
        at: Some(at.node.at.clone()),
        spec: defaults.spec.clone(),
        hook_timeout: defaults.hook_timeout,
        ..ProcessBuilder::default()
    };
    process.given = defaults
        .given
        .iter()
        .filter(|(key, _)| POLICY_TABLES.iter().any(|table| key.starts_with(table)))
        .map(|(key, place)| (*key, place.clone()))
        .collect();
    process.given.extend(["restart", "command"].map(|key| (key, field.get(key).unwrap_or(at.clone()).node.at.clone())));

    let spec = &mut process.spec;
    let Exec { rlimits, umask, nice, .. } = std::mem::take(&mut spec.exec);
    spec.exec = Exec { rlimits, umask, nice, inherit_env: true, ..Exec::default() };
    spec.clean.clear();
    let own_policy = field.get("restartPolicy").and_then(|policy| policy.value().word());
    let role = if role == Role::Init && own_policy == Some(Restart::Always) { Role::Sidecar } else { role };
    spec.restart = own_policy.unwrap_or(template.restart);
    spec.profile = template.profile.unwrap_or(spec.profile);
    spec.autostart &= !owner.is_suspended;
    spec.run_once = owner.object.kind == "Job" && role == Role::Main;
    spec.ready_after = owner.ready_after.unwrap_or(spec.ready_after);
    spec.stop.grace = template.spec.seconds("terminationGracePeriodSeconds").unwrap_or(spec.stop.grace);
    spec.timeout = template
        .spec
        .seconds("activeDeadlineSeconds")
        .filter(|_| owner.is_job && role != Role::Sidecar)
        .or(spec.timeout);
    let is_named = |name: &Option<ManifestField<'_>>| {
        role != Role::Sidecar && name.as_ref().is_none_or(|name| name.text() == at.text())
    };
    field.value().charge(owner.rules.len())?;
    let of_job = owner.rules.iter().filter(|it| is_named(&it.container_name)).map(|it| it.rule.clone());
    spec.rules.splice(..0, field.items("restartPolicyRules").into_iter().filter_map(restart_rule).chain(of_job));

    resources(&field, &mut process);
    let env = Env::read(&field, template);
    let words = |key| field.items(key).iter().filter_map(|word| env.expand(word, template)).collect::<Vec<_>>();
    process.spec.exec.command = words("command");
    process.container.args = words("args");
    process.spec.exec.dir = field.get("workingDir").filter(|dir| !dir.is_off()).and_then(|dir| dir.value().path());
    network::read_container(&field, template, &mut process);
    checks::read(&field, &env, template, &mut process.spec);
    process.spec.exec.env = env.variables;
    security::read(&field, template, &mut process);
    process.container.mounts = field
        .items("volumeMounts")
        .into_iter()
        .filter_map(|mount| volumes::mount(mount, template, &process.spec.exec.env))
        .collect();

    if template.on_host {
        if process.spec.exec.command.is_empty() {
            field.fail::<()>("it has no command, and on the host there is no image to give it one");
        }
        process.spec.exec.command.append(&mut process.container.args);
        process.spec.exec.dir.get_or_insert_with(|| field.report.folder(&field.node.at).to_owned());
    } else {
        process.container.image = field.require("image").and_then(|name| image(&name.value()));
        process.container.hostname = Some(template.spec.text_at("hostname").unwrap_or(&template.pod_name).to_owned())
            .filter(|name| name.len() <= 63 && template.spec.flag("hostNetwork") != Some(true));
        let message_path = field.get("terminationMessagePath").and_then(|path| text_if_any(&path));
        let message_path = message_path.filter(|path| !path.is_empty()).unwrap_or("/dev/termination-log");
        process.container.termination_log = Some(Path::new("/").join(message_path));
        process.container.makes_host_paths = true;
        process.spec.pull_logins = template.pull_logins.clone();
        let is_latest = process.container.image.as_ref().is_some_and(|image| image.ends_with(":latest"));
        let policy = field.get("imagePullPolicy").and_then(|policy| policy.value().word());
        process.spec.pull = policy.unwrap_or(if is_latest { Pull::Always } else { Pull::IfNotPresent });
    }
    Some((process, role))
}

fn resources(container: &ManifestField<'_>, process: &mut ProcessBuilder) -> Option<()> {
    let resources =
        container.get("resources")?.with_fields(KnownFields { read: "limits", ignored: "requests", refused: "claims" });
    let limits = resources.get("limits")?.with_fields(KnownFields {
        read: "memory cpu",
        ignored: "ephemeral-storage",
        refused: "hugepages-2Mi hugepages-1Gi nvidia.com/gpu amd.com/gpu",
    });
    let mut limit = |key, name, least: f64| {
        let field = limits.get(name)?;
        process.given.insert(key, field.node.at.clone());
        let amount = field.quantity().filter(|amount| *amount > 0.0)?;
        if amount < least {
            field.fail("it is too little to run in; `m` is a thousandth, and `Mi` a mebibyte")
        } else {
            Some(amount)
        }
    };
    let (memory, cpu) = (limit("resources.memory", "memory", 4096.0), limit("resources.cpu", "cpu", 0.0));
    (process.spec.exec.resources.memory, process.spec.exec.resources.cpu) =
        (memory.map(|bytes| bytes.ceil() as u64), cpu);
    Some(())
}
