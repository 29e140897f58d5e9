//! A pod's spec: what its containers have in common, and their order.

use std::collections::BTreeMap;
use std::time::Duration;

use super::part::{Fields, Part};
use super::{Context, Object, container, volumes};
use crate::config::assemble::Assembly;
use crate::config::pod::PodDraft;
use crate::config::report::suggest;
use crate::spec::{Profile, Restart, Role, Rule, Volume};

const POD: Fields<'_> = Fields {
    read: "containers initContainers volumes restartPolicy terminationGracePeriodSeconds activeDeadlineSeconds \
        securityContext hostname hostNetwork hostUsers os",
    ignored: "affinity nodeSelector nodeName tolerations topologySpreadConstraints schedulerName schedulingGates priority \
        priorityClassName preemptionPolicy serviceAccount serviceAccountName automountServiceAccountToken dnsPolicy \
        enableServiceLinks imagePullSecrets readinessGates subdomain setHostnameAsFQDN overhead ephemeralContainers",
    refused: "hostPID hostIPC shareProcessNamespace hostAliases dnsConfig runtimeClassName resourceClaims resources \
        hostnameOverride",
};
const SECURITY: Fields<'_> = Fields {
    read: "runAsUser runAsGroup runAsNonRoot fsGroup supplementalGroups seccompProfile appArmorProfile",
    ignored: "fsGroupChangePolicy windowsOptions seLinuxChangePolicy",
    refused: "sysctls seLinuxOptions supplementalGroupsPolicy",
};
const PROFILE: &str = "dacapo/profile";
const RUNTIME: &str = "dacapo/runtime";

/// What a workload says about its pods.
pub struct Owner<'a> {
    pub object: &'a Object<'a>,
    /// The object and its templates, outermost first.
    pub annotated: Vec<Part<'a>>,
    pub is_job: bool,
    pub is_indexed: bool,
    pub is_suspended: bool,
    pub ready_after: Option<Duration>,
    pub rules: Vec<(Option<Part<'a>>, Rule)>,
}

pub struct Template<'a> {
    pub owner: &'a Owner<'a>,
    pub context: &'a Context<'a>,
    pub root: Part<'a>,
    pub spec: Part<'a>,
    pub security: Option<Part<'a>>,
    /// With `{replica}` in it, if there are any.
    pub pod_name: String,
    pub replicas: Option<u32>,
    pub restart: Restart,
    pub profile: Option<Profile>,
    pub on_host: bool,
    /// `None` for one that is left out.
    pub volumes: BTreeMap<&'a str, Option<Volume>>,
}

pub fn read<'a>(
    root: &Part<'a>,
    owner: &'a Owner<'a>,
    mut pod: PodDraft,
    context: &'a Context<'a>,
    assembly: &mut Assembly,
) -> Option<()> {
    let spec = root.require("spec")?.with(POD);
    if spec.flag("hostUsers") == Some(false) {
        spec.get("hostUsers")?.unsupported::<()>("");
    }
    let restart = spec.get("restartPolicy").and_then(|policy| policy.field().word()).unwrap_or(Restart::Always);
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
        security: spec.get("securityContext").map(|security| security.with(SECURITY)),
        pod_name: format!("{}{}", pod.name, if pod.replicas.is_some() { "-{replica}" } else { "" }),
        replicas: pod.replicas,
        restart,
        profile: None,
        on_host: false,
        volumes: BTreeMap::new(),
        spec: spec.clone(),
    };
    template.read_annotations();
    template.volumes =
        spec.items("volumes").into_iter().filter_map(|volume| volumes::read(volume, &template)).collect();

    let steps = spec.items("initContainers").into_iter().map(|part| (part, Role::Init));
    let mains = spec.items("containers").into_iter().map(|part| (part, Role::Main));
    for (part, role) in steps.chain(mains) {
        let Some((draft, role)) = container::read(part, role, &template) else { continue };
        match role {
            _ if assembly.drafts.contains_key(&draft.name) => {}
            Role::Main => pod.main.push(draft.name.clone()),
            Role::Init | Role::Sidecar => pod.steps.push((draft.name.clone(), role)),
        }
        assembly.add(draft, spec.report);
    }
    for name in owner.rules.iter().filter_map(|(name, _)| name.as_ref()) {
        if !pod.members().any(|(member, _)| member.strip_prefix(&format!("{}.", pod.name)) == name.text()) {
            name.fail::<()>("there is no such container");
        }
    }
    match pod.main.is_empty() {
        true if spec.report.has_errors() => {}
        true => _ = spec.fail::<()>("it has no containers"),
        false => assembly.add_pod(pod, spec.report),
    }
    Some(())
}

impl Template<'_> {
    fn read_annotations(&mut self) {
        for annotations in self.owner.annotated.iter().filter_map(|part| part.get("metadata.annotations")) {
            for (key, value) in annotations.entries().into_iter().filter(|(key, _)| key.starts_with("dacapo/")) {
                match key {
                    PROFILE => self.profile = value.field().word(),
                    RUNTIME => {
                        self.on_host =
                            annotations.choice(RUNTIME, &[("container", false), ("host", true)]) == Some(true)
                    }
                    _ => _ = value.field().fail::<()>("there is no such annotation", suggest(key, [PROFILE, RUNTIME])),
                }
            }
        }
    }
}
