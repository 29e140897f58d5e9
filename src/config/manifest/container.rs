//! One container, as a process.

use super::env::Env;
use super::part::{Fields, Part};
use super::template::Template;
use super::workload::exit_rule;
use super::{checks, volumes};
use crate::config::container_keys;
use crate::config::draft::Draft;
use crate::spec::{Exec, Pull, Restart, Role, Rule, RuleAction};

const CONTAINER: Fields<'_> = Fields {
    read: "name image imagePullPolicy command args workingDir env envFrom ports resources volumeMounts securityContext \
        restartPolicy restartPolicyRules startupProbe livenessProbe readinessProbe lifecycle",
    ignored: "terminationMessagePath terminationMessagePolicy resizePolicy",
    refused: "volumeDevices stdin stdinOnce tty",
};
const SECURITY: Fields<'_> = Fields {
    read: "runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation capabilities seccompProfile \
        appArmorProfile procMount",
    ignored: "windowsOptions",
    refused: "privileged seLinuxOptions",
};
/// The tables of `[defaults]` that say when to start, stop and restart. The others say what to run, as a manifest does.
const POLICY: [&str; 6] = ["backoff.", "loop.", "flap.", "quarantine.", "log.", "stop."];

pub fn read(part: Part<'_>, role: Role, template: &Template<'_>) -> Option<(Draft, Role)> {
    let (part, owner) = (part.with(CONTAINER), template.owner);
    let at = part.require("name")?;
    let name = at.field().name(&format!("{}.{}", owner.object.name, at.field().name(at.text()?.trim())?))?;
    let defaults = template.context.defaults;
    let mut draft = Draft {
        name,
        at: Some(at.node.at.clone()),
        spec: defaults.spec.clone(),
        hook_timeout: defaults.hook_timeout,
        ..Draft::default()
    };
    draft.given = defaults
        .given
        .iter()
        .filter(|(key, _)| POLICY.iter().any(|table| key.starts_with(table)))
        .map(|(key, place)| (*key, place.clone()))
        .collect();
    draft.given.extend(["restart", "command"].map(|key| (key, part.get(key).unwrap_or(at.clone()).node.at.clone())));

    let spec = &mut draft.spec;
    let Exec { rlimits, umask, nice, .. } = std::mem::take(&mut spec.exec);
    spec.exec = Exec { rlimits, umask, nice, inherit_env: true, ..Exec::default() };
    let own_policy = part.get("restartPolicy").and_then(|policy| policy.field().word());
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
    let is_named =
        |name: &Option<Part<'_>>| role != Role::Sidecar && name.as_ref().is_none_or(|name| name.text() == at.text());
    let of_job = owner.rules.iter().filter(|(name, _)| is_named(name)).map(|(_, rule)| rule.clone());
    spec.rules.splice(..0, part.items("restartPolicyRules").into_iter().filter_map(restart_rule).chain(of_job));

    resources(&part, &mut draft);
    let env = Env::read(&part, template);
    let words = |key| part.items(key).iter().filter_map(|word| Some(env.expand(word.text()?))).collect::<Vec<_>>();
    (draft.spec.exec.command, draft.container.args) = (words("command"), words("args"));
    draft.spec.exec.dir = part.get("workingDir").filter(|dir| !dir.is_off()).and_then(|dir| dir.field().path());
    declare_ports(&part, &draft.name, template);
    checks::read(&part, &env, &mut draft.spec);
    (draft.spec.exec.env, draft.spec.exec.secrets) = (env.variables, env.secrets);
    security(&part, template, &mut draft);
    draft.container.mounts = part
        .items("volumeMounts")
        .into_iter()
        .filter_map(|mount| volumes::mount(mount, template, &draft.spec.exec.env))
        .collect();

    if template.on_host {
        if draft.spec.exec.command.is_empty() {
            part.fail::<()>("it has no command, and on the host there is no image to give it one");
        }
        draft.spec.exec.command.append(&mut draft.container.args);
        draft.spec.exec.dir.get_or_insert_with(|| part.report.folder(&part.node.at).to_owned());
    } else {
        draft.container.image = part.require("image").and_then(|image| container_keys::image(&image.field()));
        draft.container.hostname = Some(template.spec.text_at("hostname").unwrap_or(&template.pod_name).to_owned())
            .filter(|name| name.len() <= 63 && template.spec.flag("hostNetwork") != Some(true));
        let is_latest = draft.container.image.as_ref().is_some_and(|image| image.ends_with(":latest"));
        let policy = part.get("imagePullPolicy").and_then(|policy| policy.field().word());
        draft.spec.pull = policy.unwrap_or(if is_latest { Pull::Always } else { Pull::IfNotPresent });
    }
    Some((draft, role))
}

fn restart_rule(rule: Part<'_>) -> Option<Rule> {
    let rule = rule.with("action exitCodes");
    let actions = [("Restart", RuleAction::Restart), ("RestartAllContainers", RuleAction::RestartPod)];
    exit_rule(
        &rule.require("exitCodes")?.with("operator values"),
        rule.require("action").and(rule.choice("action", &actions))?,
    )
}

fn resources(container: &Part<'_>, draft: &mut Draft) -> Option<()> {
    let resources = container.get("resources")?.with(Fields { read: "limits", ignored: "requests", refused: "claims" });
    let limits = resources.get("limits")?.with(Fields {
        read: "memory cpu",
        ignored: "ephemeral-storage",
        refused: "hugepages-2Mi hugepages-1Gi nvidia.com/gpu amd.com/gpu",
    });
    let mut limit = |key, name, least: f64| {
        let part = limits.get(name)?;
        draft.given.insert(key, part.node.at.clone());
        let amount = part.quantity().filter(|amount| *amount > 0.0)?;
        if amount < least {
            part.fail("it is too little to run in; `m` is a thousandth, and `Mi` a mebibyte")
        } else {
            Some(amount)
        }
    };
    let (memory, cpu) = (limit("resources.memory", "memory", 4096.0), limit("resources.cpu", "cpu", 0.0));
    (draft.spec.exec.resources.memory, draft.spec.exec.resources.cpu) = (memory.map(|bytes| bytes.ceil() as u64), cpu);
    Some(())
}

/// The network is the host's, so a port can have only one listener.
fn declare_ports(container: &Part<'_>, name: &str, template: &Template<'_>) {
    for port in
        container.items("ports").into_iter().map(|port| port.with("name containerPort hostPort protocol hostIP"))
    {
        let Some(number) = port.require("containerPort").and_then(|number| number.field().integer(1..=65_535)) else {
            continue;
        };
        if port.get("hostIP").is_some() || port.count("hostPort").is_some_and(|host| host != number && host != 0) {
            port.unsupported::<()>(" to map a port, because the network is the host's");
        }
        let protocol = port.text_at("protocol").unwrap_or("TCP").to_uppercase();
        match (template.context.ports.borrow_mut().insert((protocol, number), name.to_owned()), template.replicas) {
            (_, Some(replicas @ 2..)) => port
                .warn(format_args!("all {replicas} replicas declare the port {number}, and the network is the host's")),
            (Some(other), _) if other != name => {
                port.warn(format_args!("{other} declares the port {number} too, and the network is the host's"))
            }
            _ => {}
        }
    }
}

fn security(container: &Part<'_>, template: &Template<'_>, draft: &mut Draft) {
    let own = container.get("securityContext").map(|security| security.with(SECURITY));
    // The table that has this key: the container's, or else the pod's.
    let having = |key| own.iter().chain(&template.security).find(|table| table.get(key).is_some());
    let flag = |key| having(key).and_then(|table| table.flag(key));
    let id = |key| having(key).and_then(|table| table.count(key));

    for (key, allowed) in
        [("seccompProfile.type", "Unconfined"), ("appArmorProfile.type", "Unconfined"), ("procMount", "Default")]
    {
        if let Some(part) = having(key).and_then(|table| table.get(key)).filter(|part| part.text() != Some(allowed)) {
            part.unsupported::<()>(&format!(", except as {allowed}"));
        }
    }
    let (exec, settings) = (&mut draft.spec.exec, &mut draft.container);
    (exec.user, exec.group) = (id("runAsUser").map(|id| id.to_string()), id("runAsGroup").map(|id| id.to_string()));
    settings.non_root = flag("runAsNonRoot") == Some(true);
    settings.read_only = flag("readOnlyRootFilesystem") == Some(true);
    settings.no_new_privileges = flag("allowPrivilegeEscalation") == Some(false);
    let groups = template.security.iter().flat_map(|pod| pod.items("supplementalGroups"));
    settings.groups = groups.filter_map(|group| group.field().count()).chain(id("fsGroup")).collect();
    if let Some(capabilities) = own.as_ref().and_then(|own| own.get("capabilities")).map(|table| table.with("add drop"))
    {
        let names = |key| {
            capabilities.get(key).and_then(|names| container_keys::capabilities(&names.field())).unwrap_or_default()
        };
        (settings.capabilities.add, settings.capabilities.drop) = (names("add"), names("drop"));
    }

    let need_a_container = [
        ("runAsNonRoot", settings.non_root && id("runAsUser").is_none_or(|id| id == 0)),
        ("readOnlyRootFilesystem", settings.read_only),
        ("allowPrivilegeEscalation", settings.no_new_privileges),
        ("capabilities", settings.capabilities != Default::default()),
        ("supplementalGroups", !settings.groups.is_empty()),
        ("fsGroup", true),
    ];
    for (key, _) in need_a_container.into_iter().filter(|(_, is_set)| *is_set && template.on_host) {
        having(key).and_then(|table| table.get(key)?.unsupported::<()>(" with dacapo/runtime: host"));
    }
}
