//! Which pods a strategy would evict.

use jiff::Timestamp;

use crate::cluster::pods::pod_table::PodCounts;
use crate::cluster::pods::{Container, ContainerKind, ContainerState, Phase, Pod};
use crate::spec::{ConditionFilter, Eviction, Strategy, StrategyName};

/// A strategy's reason to evict a pod.
pub struct Match {
    /// The pod with the highest number is evicted first.
    pub urgency: i64,
    pub why: String,
    /// Only a fault can follow an owner's pods to other nodes. Age is none, and a finished pod is not made again.
    pub is_fault: bool,
}

/// Returns the whole seconds between two times.
pub fn age(since: Timestamp, now: Timestamp) -> i64 {
    now.duration_since(since).as_secs()
}

pub fn match_pod(
    strategy: &Strategy,
    pod: &Pod,
    counts: &PodCounts,
    settings: &Eviction,
    now: Timestamp,
) -> Option<Match> {
    let is_counted = |container: &&Container| match container.kind {
        ContainerKind::Init => strategy.init_containers,
        ContainerKind::Main => true,
        ContainerKind::Ephemeral => strategy.ephemeral_containers,
    };
    let containers = || pod.containers.iter().filter(is_counted);
    let has_owner = |kinds: &[String]| {
        pod.owners.iter().any(|owner| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&owner.kind)))
    };
    let is_in = |state: &String| {
        let reasons = containers().filter_map(|container| match &container.state {
            ContainerState::Waiting(reason) => Some(reason.as_str()),
            ContainerState::Terminated(exit) => Some(exit.reason.as_str()),
            ContainerState::Running => None,
        });
        reasons.chain([pod.phase.as_str(), pod.reason.as_str()]).any(|reason| reason.eq_ignore_ascii_case(state))
    };
    let has_condition = |filter: &ConditionFilter| {
        let fits = |wanted: &Option<String>, found: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(found))
        };
        pod.conditions.iter().any(|it| {
            fits(&filter.kind, &it.kind)
                && fits(&filter.status, &it.status)
                && fits(&filter.reason, &it.reason)
                && filter
                    .for_seconds
                    .is_none_or(|least| it.last_transition_time.is_some_and(|since| age(since, now) >= least.into()))
        })
    };
    let restarts: u32 = containers()
        .filter_map(|it| counts.containers.get(&it.name))
        .map(|restarts| if settings.count_clean { restarts.of_any_cause() } else { restarts.not_clean() })
        .sum();
    let age = age(pod.created, now);

    let matches = (strategy.namespaces.is_empty() || strategy.namespaces.contains(&pod.namespace))
        && !strategy.not_namespaces.contains(&pod.namespace)
        && strategy.labels.selects(&pod.labels)
        && (strategy.owner_kinds.is_empty() || has_owner(&strategy.owner_kinds))
        && !has_owner(&strategy.not_owner_kinds)
        && (strategy.states.is_empty() || strategy.states.iter().any(is_in))
        && (strategy.exit_codes.is_empty()
            || containers().filter_map(Container::exit).any(|exit| strategy.exit_codes.contains(&exit.exit_code)))
        && (strategy.conditions.is_empty() || strategy.conditions.iter().any(has_condition))
        && strategy.restarts.is_none_or(|threshold| restarts >= threshold);
    let least_age = strategy.older_than_seconds.map_or(i64::MIN, i64::from);
    if !matches {
        return None;
    }
    match strategy.name {
        StrategyName::RemovePodsHavingTooManyRestarts => (!pod.is_finished()).then(|| Match {
            urgency: restarts.into(),
            why: format!("it has restarted {restarts} times"),
            is_fault: true,
        }),
        StrategyName::PodLifeTime => (age > least_age).then(|| Match {
            urgency: age,
            why: format!("it is {} after {age}s", pod.phase.as_str()),
            is_fault: !pod.is_finished() && !pod.is_healthy(),
        }),
        StrategyName::RemoveFailedPods => (pod.phase == Phase::Failed && age >= least_age).then(|| Match {
            urgency: age,
            why: "it has failed".to_owned(),
            is_fault: false,
        }),
    }
}
