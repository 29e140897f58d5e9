//! A pod's spec, as a pod and its processes.

use std::collections::{BTreeMap, BTreeSet};

use super::template::{Context, Owner, Template};
use super::{container, network, pull_secrets, volumes};
use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::pod::{PodBuilder, Step};
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{Restart, Role};

const POD: KnownFields<'_> = KnownFields {
    read: "containers initContainers volumes restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds \
        securityContext hostname hostNetwork hostUsers os hostPID hostIPC hostAliases dnsPolicy dnsConfig subdomain \
        imagePullSecrets",
    ignored: "affinity nodeSelector nodeName tolerations topologySpreadConstraints schedulerName schedulingGates \
        priority priorityClassName preemptionPolicy serviceAccount serviceAccountName automountServiceAccountToken \
        enableServiceLinks readinessGates setHostnameAsFQDN overhead ephemeralContainers",
    refused: "shareProcessNamespace runtimeClassName resourceClaims resources hostnameOverride",
};
const SECURITY: KnownFields<'_> = KnownFields {
    read: "runAsUser runAsGroup runAsNonRoot fsGroup supplementalGroups seccompProfile appArmorProfile sysctls \
        supplementalGroupsPolicy",
    ignored: "fsGroupChangePolicy windowsOptions seLinuxChangePolicy",
    refused: "seLinuxOptions",
};
pub fn read<'a>(
    root: &ManifestField<'a>,
    owner: &'a Owner<'a>,
    mut pod: PodBuilder,
    context: &'a Context<'a>,
    config: &mut ConfigBuilder,
) -> Option<()> {
    let spec = root.require("spec")?.with_fields(POD);
    if spec.flag("hostUsers") == Some(false) {
        spec.get("hostUsers")?.unsupported::<()>("");
    }
    let restart = spec.get("restartPolicy").and_then(|policy| policy.value().word()).unwrap_or(Restart::Always);
    if owner.is_job && restart == Restart::Always {
        spec.get("restartPolicy")
            .unwrap_or(spec.clone())
            .fail::<()>("a Job's restartPolicy must be Never or OnFailure");
    }
    if !owner.is_job {
        pod.timeout = spec.seconds("activeDeadlineSeconds");
    }
    let mut template = Template {
        owner,
        context,
        root: root.clone(),
        security: spec.get("securityContext").map(|security| security.with_fields(SECURITY)),
        name: pod.name.clone(),
        expands: true,
        pull_logins: pull_secrets::read(&spec, owner.object, &context.data),
        pod_name: format!("{}{}", owner.object.name, if pod.replicas.is_some() { "-{replica}" } else { "" }),
        replicas: pod.replicas,
        restart,
        profile: None,
        on_host: false,
        volumes: BTreeMap::new(),
        spec: spec.clone(),
    };
    template.read_annotations();
    network::name_pod(&mut template);
    template.volumes = volumes::read_all(&template);
    network::read_pod(&template, &mut pod);

    let steps = spec.items("initContainers").into_iter().map(|field| (field, Role::Init));
    let mains = spec.items("containers").into_iter().map(|field| (field, Role::Main));
    for (field, role) in steps.chain(mains) {
        let Some((process, role)) = container::read(field, role, &template) else { continue };
        // A name that is taken is reported when the process is added.
        if !config.processes.contains_key(&process.name) {
            match role {
                Role::Main => pod.main.push(process.name.clone()),
                Role::Init | Role::Sidecar => pod.steps.push(Step { name: process.name.clone(), role }),
            }
        }
        config.add_process(process, spec.report);
    }
    let containers: BTreeSet<_> = pod.members().filter_map(|(member, _)| member.get(pod.name.len() + 1..)).collect();
    for name in owner.rules.iter().filter_map(|rule| rule.container_name.as_ref()) {
        if !name.text().is_some_and(|name| containers.contains(name)) {
            name.fail::<()>("there is no such container");
        }
    }
    if !pod.main.is_empty() {
        config.add_pod(pod, spec.report);
    } else if !spec.report.has_errors() {
        spec.fail::<()>("it has no containers");
    }
    Some(())
}
