//! What the daemon does on a cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::duration::{optional_seconds, seconds};
use super::words::words;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Kubernetes {
    /// Without a kubeconfig, the daemon uses its pod's service account.
    pub kubeconfig: Option<PathBuf>,
    pub node: Option<String>,
    /// The namespace of the Leases. If it is unset, it is the kubeconfig's, or the pod's.
    pub namespace: Option<String>,
    pub watch_pods: bool,
    pub compact_metrics: bool,
    pub failover: bool,
    pub eviction: Eviction,
}

/// A singleton runs only on the daemon that holds its Lease.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Singleton {
    pub lease: String,
    #[serde(serialize_with = "seconds")]
    pub duration: Duration,
}

impl Singleton {
    pub const DEFAULT_DURATION: Duration = Duration::from_secs(15);

    /// How long after a renewal was sent the process may run. The rest is for its death, and for clocks that drift.
    pub fn renew_deadline(&self) -> Duration {
        self.duration * 2 / 3
    }

    /// The time between the holder's renewals, and between a standby's attempts.
    pub fn retry(&self) -> Duration {
        (self.duration * 2 / 15).min(Duration::from_secs(10))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Eviction {
    pub policy: Option<EvictionPolicy>,
    pub dry_run: bool,
    pub count_clean: bool,
    #[serde(serialize_with = "seconds")]
    pub interval: Duration,
    pub owner: OwnerLimits,
}

/// How fast one owner's pods may be evicted, by all agents together.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OwnerLimits {
    /// The wait after the first eviction. It doubles with each further one.
    #[serde(serialize_with = "seconds")]
    pub wait: Duration,
    pub limit: u32,
    #[serde(serialize_with = "seconds")]
    pub reset_after: Duration,
}

impl Default for Eviction {
    fn default() -> Self {
        let owner = OwnerLimits { wait: Duration::from_secs(300), limit: 5, reset_after: Duration::from_secs(86_400) };
        Self { policy: None, dry_run: true, count_clean: false, interval: Duration::from_secs(60), owner }
    }
}

/// A DeschedulerPolicy of either version. Its limits are for one interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct EvictionPolicy {
    pub nodes: Selector,
    pub per_node: Option<u32>,
    pub per_namespace: Option<u32>,
    pub total: Option<u32>,
    pub grace_seconds: Option<u32>,
    pub strategies: Vec<Strategy>,
}

/// A strategy evicts the pods that match all of its conditions. An empty list is no condition.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Strategy {
    pub name: StrategyName,
    pub namespaces: Vec<String>,
    pub not_namespaces: Vec<String>,
    pub labels: Selector,
    pub owner_kinds: Vec<String>,
    pub not_owner_kinds: Vec<String>,
    pub restarts: Option<u32>,
    pub older_than_seconds: Option<u32>,
    /// The phases of pods, and the reasons of pods and containers.
    pub states: Vec<String>,
    pub exit_codes: Vec<i32>,
    pub conditions: Vec<ConditionFilter>,
    pub init_containers: bool,
    pub ephemeral_containers: bool,
    pub evictor: Evictor,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ConditionFilter {
    pub kind: Option<String>,
    pub status: Option<String>,
    pub reason: Option<String>,
    pub for_seconds: Option<u32>,
}

/// What keeps a pod from being evicted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evictor {
    pub protections: Vec<Protection>,
    pub priority: Option<i32>,
    pub priority_class: Option<String>,
    pub labels: Selector,
    pub namespace_labels: Selector,
    pub min_replicas: u32,
    #[serde(serialize_with = "optional_seconds")]
    pub min_age: Option<Duration>,
    /// With this selector, a pod is evicted only if it fits another node that is selected.
    pub node_fit: Option<Selector>,
    pub honours_no_eviction: bool,
}

impl Default for Evictor {
    fn default() -> Self {
        use Protection::*;
        Self {
            protections: vec![FailedBarePods, DaemonSetPods, PodsWithLocalStorage, SystemCriticalPods],
            priority: None,
            priority_class: None,
            labels: Selector::default(),
            namespace_labels: Selector::default(),
            min_replicas: 0,
            min_age: None,
            node_fit: None,
            honours_no_eviction: false,
        }
    }
}

impl Strategy {
    pub fn new(name: StrategyName, evictor: Evictor) -> Self {
        Self {
            name,
            namespaces: Vec::new(),
            not_namespaces: Vec::new(),
            labels: Selector::default(),
            owner_kinds: Vec::new(),
            not_owner_kinds: Vec::new(),
            restarts: None,
            older_than_seconds: None,
            states: Vec::new(),
            exit_codes: Vec::new(),
            conditions: Vec::new(),
            init_containers: false,
            ephemeral_containers: false,
            evictor,
        }
    }
}

words! {
    pub enum StrategyName { RemovePodsHavingTooManyRestarts, PodLifeTime, RemoveFailedPods }
    pub enum Protection {
        FailedBarePods,
        DaemonSetPods,
        PodsWithLocalStorage,
        SystemCriticalPods,
        PodsWithPVC,
        PodsWithoutPDB,
        PodsWithResourceClaims,
    }
    pub enum Operator { In, NotIn, Exists, DoesNotExist, Gt, Lt }
}

pub type Labels = BTreeMap<String, String>;

/// A label selector, as the API has it. An empty one selects everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let value = labels.get(key);
            let numbers = || Some((value?.parse::<i64>().ok()?, values.first()?.parse::<i64>().ok()?));
            match operator {
                Operator::In => value.is_some_and(|value| values.contains(value)),
                Operator::NotIn => value.is_none_or(|value| !values.contains(value)),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
                Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
                Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

/// Returns the name of the Node that the text means, if it can mean one. A kubelet puts its host's name in lower case.
pub fn node_name(text: &str) -> Option<String> {
    Some(text.to_ascii_lowercase()).filter(|name| is_object_name(name))
}

/// Whether the API would take the text as an object's name, and so whether it is safe in a URL.
pub fn is_object_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label == label.trim_matches('-')
            && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
