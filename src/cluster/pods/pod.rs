//! The little that is kept of a pod.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::reasons::{ContainerReason, Phase};
use crate::cluster::json::{items, parse, text};
use crate::spec::words::Word;
use crate::spec::{Labels, Restart};

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub created: Timestamp,
    pub is_deleted: bool,
    pub owners: Vec<Owner>,
    pub phase: Phase,
    pub reason: String,
    pub conditions: Vec<Condition>,
    pub containers: Vec<Container>,
    pub priority: i32,
    /// The kubelet runs the pod from a file.
    pub is_static: bool,
    pub has_local_storage: bool,
    pub has_volume_claim: bool,
    pub has_resource_claim: bool,
    /// The pod has the descheduler's `evict` annotation.
    pub allows_eviction: bool,
    /// The pod has the descheduler's `prefer-no-eviction` annotation.
    pub prefers_no_eviction: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerKind {
    Init,
    Main,
    Ephemeral,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub kind: ContainerKind,
    pub policy: Restart,
    /// The container has a probe or a hook for which the kubelet would kill it.
    pub can_be_killed: bool,
    pub liveness: Option<Probe>,
    pub startup: Option<Probe>,
    /// The grace is the longest of the pod's period and those of its probes.
    pub grace_seconds: u32,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub initial_delay_seconds: u32,
    pub failure_threshold: u32,
}

#[derive(Clone, Debug)]
pub enum ContainerState {
    Waiting(ContainerReason),
    Running,
    Terminated(Exit),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exit {
    pub exit_code: i32,
    pub reason: ContainerReason,
    #[serde(rename = "containerID")]
    pub id: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

impl Pod {
    pub fn new(json: &Value) -> Self {
        let (metadata, spec, status) = (&json["metadata"], &json["spec"], &json["status"]);
        let has_volume = |kind: &str| items(&spec["volumes"]).iter().any(|volume| !volume[kind].is_null());
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        let lists = [
            (ContainerKind::Init, "initContainers", "initContainerStatuses"),
            (ContainerKind::Main, "containers", "containerStatuses"),
            (ContainerKind::Ephemeral, "ephemeralContainers", "ephemeralContainerStatuses"),
        ];
        let containers = lists.into_iter().flat_map(|(kind, specs, statuses)| {
            items(&spec[specs]).iter().map(move |own| {
                let status = items(&status[statuses]).iter().find(|status| status["name"] == own["name"]);
                Container::new(kind, own, status.unwrap_or(&Value::Null), spec)
            })
        });
        Self {
            uid: text(&metadata["uid"]),
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            labels: parse(&metadata["labels"]),
            created: parse(&metadata["creationTimestamp"]),
            is_deleted: !metadata["deletionTimestamp"].is_null(),
            owners: parse(&metadata["ownerReferences"]),
            phase: parse(&status["phase"]),
            reason: text(&status["reason"]),
            conditions: parse(&status["conditions"]),
            containers: containers.collect(),
            priority: parse(&spec["priority"]),
            is_static: annotation("kubernetes.io/config.mirror").is_some()
                || annotation("kubernetes.io/config.source").is_some_and(|it| it != "api"),
            has_local_storage: has_volume("emptyDir") || has_volume("hostPath"),
            has_volume_claim: has_volume("persistentVolumeClaim"),
            has_resource_claim: !items(&spec["resourceClaims"]).is_empty(),
            allows_eviction: annotation("descheduler.alpha.kubernetes.io/evict").is_some(),
            prefers_no_eviction: annotation("descheduler.alpha.kubernetes.io/prefer-no-eviction").is_some(),
        }
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Returns `None` if the kubelet has not said.
    pub fn is_ready(&self) -> Option<bool> {
        self.conditions.iter().find(|condition| condition.kind == "Ready").map(|ready| ready.status == "True")
    }

    pub fn is_healthy(&self) -> bool {
        let mut main = self.containers.iter().filter(|container| container.kind == ContainerKind::Main);
        self.is_ready() != Some(false) && main.all(|container| matches!(container.state, ContainerState::Running))
    }
}

impl Container {
    fn new(kind: ContainerKind, spec: &Value, status: &Value, pod: &Value) -> Self {
        let policy = |spec: &Value| spec["restartPolicy"].as_str().and_then(Restart::parse);
        let state = &status["state"];
        Self {
            name: text(&spec["name"]),
            kind,
            policy: policy(spec).unwrap_or(match (kind, policy(pod).unwrap_or(Restart::Always)) {
                (ContainerKind::Ephemeral, _) => Restart::Never,
                (ContainerKind::Init, Restart::Always) => Restart::OnFailure,
                (_, policy) => policy,
            }),
            can_be_killed: [&spec["livenessProbe"], &spec["startupProbe"], &spec["lifecycle"]["postStart"]]
                .iter()
                .any(|it| !it.is_null()),
            liveness: parse(&spec["livenessProbe"]),
            startup: parse(&spec["startupProbe"]),
            grace_seconds: [pod, &spec["livenessProbe"], &spec["startupProbe"]]
                .map(|it| parse::<u64>(&it["terminationGracePeriodSeconds"]).try_into().unwrap_or(u32::MAX))
                .into_iter()
                .fold(0, u32::max),
            restart_count: parse(&status["restartCount"]),
            state: match parse(&state["terminated"]) {
                Some(exit) => ContainerState::Terminated(exit),
                None if state["running"].is_null() => ContainerState::Waiting(parse(&state["waiting"]["reason"])),
                None => ContainerState::Running,
            },
            last_exit: parse(&status["lastState"]["terminated"]),
        }
    }

    /// Returns the exit of a container that is terminated now.
    pub fn exit(&self) -> Option<&Exit> {
        if let ContainerState::Terminated(exit) = &self.state { Some(exit) } else { None }
    }
}
