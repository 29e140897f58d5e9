//! The little that is kept of a pod.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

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
    pub phase: String,
    pub reason: String,
    pub conditions: Vec<Condition>,
    pub containers: Vec<Container>,
    pub priority: i32,
    /// The kubelet runs it from a file.
    pub is_static: bool,
    pub has_local_storage: bool,
    pub has_volume_claim: bool,
    pub has_resource_claim: bool,
    /// The descheduler's two annotations.
    pub allows_eviction: bool,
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
pub enum Kind {
    Init,
    Main,
    Ephemeral,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub kind: Kind,
    pub policy: Restart,
    /// It has a probe or a hook for which the kubelet would kill it.
    pub can_be_killed: bool,
    pub liveness: Option<Probe>,
    pub startup: Option<Probe>,
    /// The longest of the pod's grace period and those of its probes.
    pub grace_seconds: u32,
    pub restart_count: u32,
    pub state: State,
    pub last_exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub initial_delay_seconds: u32,
    pub failure_threshold: u32,
}

#[derive(Clone, Debug)]
pub enum State {
    Waiting(String),
    Running,
    Terminated(Exit),
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exit {
    pub exit_code: i32,
    pub reason: String,
    #[serde(rename = "containerID")]
    pub id: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// What is missing or malformed is empty.
pub fn parse<'a, T: Deserialize<'a> + Default>(value: &'a Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

impl Pod {
    pub fn new(json: &Value) -> Self {
        let (metadata, spec, status) = (&json["metadata"], &json["spec"], &json["status"]);
        let has_volume = |kind: &str| items(&spec["volumes"]).iter().any(|volume| !volume[kind].is_null());
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        let lists = [
            (Kind::Init, "initContainers", "initContainerStatuses"),
            (Kind::Main, "containers", "containerStatuses"),
            (Kind::Ephemeral, "ephemeralContainers", "ephemeralContainerStatuses"),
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
            phase: text(&status["phase"]),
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

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }

    pub fn is_finished(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
    }
}

impl Container {
    fn new(kind: Kind, spec: &Value, status: &Value, pod: &Value) -> Self {
        let policy = |spec: &Value| spec["restartPolicy"].as_str().and_then(Restart::parse);
        let state = &status["state"];
        Self {
            name: text(&spec["name"]),
            kind,
            policy: policy(spec).unwrap_or(match (kind, policy(pod).unwrap_or(Restart::Always)) {
                (Kind::Ephemeral, _) => Restart::Never,
                (Kind::Init, Restart::Always) => Restart::OnFailure,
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
                Some(exit) => State::Terminated(exit),
                None if state["running"].is_null() => State::Waiting(text(&state["waiting"]["reason"])),
                None => State::Running,
            },
            last_exit: parse(&status["lastState"]["terminated"]),
        }
    }

    /// The exit that it is in, if it is.
    pub fn exit(&self) -> Option<&Exit> {
        if let State::Terminated(exit) = &self.state { Some(exit) } else { None }
    }
}
