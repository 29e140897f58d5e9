//! Which pods a strategy would evict, and which of those are protected.

use jiff::Timestamp;

use super::pod::{Container, Kind, Pod, State};
use super::pod_table::Counts;
use crate::spec::{ConditionFilter, Evictor, Protection, Strategy, StrategyName};

const SYSTEM_CRITICAL: i32 = 2_000_000_000;

fn age(since: Timestamp, now: Timestamp) -> i64 {
    now.duration_since(since).as_secs()
}

/// Why it would evict this pod, and a number by which the most urgent sort last.
pub fn complaint(
    strategy: &Strategy,
    pod: &Pod,
    counts: &Counts,
    count_clean: bool,
    now: Timestamp,
) -> Option<(i64, String)> {
    let is_counted = |container: &&Container| match container.kind {
        Kind::Init => strategy.init_containers,
        Kind::Main => true,
        Kind::Ephemeral => strategy.ephemeral_containers,
    };
    let containers = || pod.containers.iter().filter(is_counted);
    let has_owner = |kinds: &[String]| {
        pod.owners.iter().any(|owner| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&owner.kind)))
    };
    let is_in = |state: &String| {
        let reasons = containers().filter_map(|container| match &container.state {
            State::Waiting(reason) => Some(reason),
            State::Terminated(exit) => Some(&exit.reason),
            State::Running => None,
        });
        reasons.chain([&pod.phase, &pod.reason]).any(|reason| reason.eq_ignore_ascii_case(state))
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
    let restarts: u32 =
        containers().filter_map(|it| counts.containers.get(&it.name)).map(|tally| tally.against(count_clean)).sum();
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
    match strategy.name {
        _ if !matches => None,
        StrategyName::RemovePodsHavingTooManyRestarts => {
            (!pod.is_finished()).then(|| (restarts.into(), format!("it has restarted {restarts} times")))
        }
        StrategyName::PodLifeTime => {
            // As upstream, a finished pod is left alone unless it is asked for.
            let is_asked_for = !pod.is_finished()
                || !strategy.states.is_empty()
                || !strategy.exit_codes.is_empty()
                || !strategy.conditions.is_empty();
            (is_asked_for && age > least_age).then(|| (age, format!("it is {} after {age}s", pod.phase)))
        }
        StrategyName::RemoveFailedPods => {
            (pod.phase == "Failed" && age >= least_age).then(|| (age, "it has failed".to_owned()))
        }
    }
}

/// By what the pod itself shows. The protections that need the API server are the evictor's to check.
pub fn is_protected(evictor: &Evictor, pod: &Pod, now: Timestamp) -> bool {
    let applies = |protection: &Protection| match protection {
        Protection::FailedBarePods => pod.owners.is_empty(),
        Protection::DaemonSetPods => pod.owners.iter().any(|owner| owner.kind == "DaemonSet"),
        Protection::PodsWithLocalStorage => pod.has_local_storage,
        Protection::SystemCriticalPods => {
            pod.priority >= evictor.priority.unwrap_or(SYSTEM_CRITICAL).min(SYSTEM_CRITICAL)
        }
        Protection::PodsWithPVC => pod.has_volume_claim,
        Protection::PodsWithResourceClaims => pod.has_resource_claim,
        Protection::PodsWithoutPDB => false,
    };
    let is_kept = pod.is_static
        || (pod.owners.is_empty() && pod.phase != "Failed")
        || evictor.protections.iter().any(applies)
        || !evictor.labels.selects(&pod.labels)
        || evictor.min_age.is_some_and(|least| age(pod.created, now) < least.as_secs() as i64)
        || (evictor.honours_no_eviction && pod.prefers_no_eviction);
    pod.is_deleted || (is_kept && !pod.allows_eviction)
}

#[cfg(test)]
mod tests {
    use super::super::pod::Owner;
    use super::*;

    #[test]
    fn the_default_evictor_protects_what_the_deschedulers_does() {
        let owned =
            |kind: &str| Pod { owners: vec![Owner { kind: kind.to_owned(), ..Owner::default() }], ..Pod::default() };
        let (usual, lax) = (Evictor::default(), Evictor { protections: Vec::new(), ..Evictor::default() });
        for (pod, by_default, when_lax) in [
            (owned("ReplicaSet"), false, false),
            (owned("DaemonSet"), true, false),
            (Pod::default(), true, true),
            (Pod { phase: "Failed".to_owned(), ..Pod::default() }, true, false),
            (Pod { has_local_storage: true, ..owned("Job") }, true, false),
            (Pod { has_volume_claim: true, ..owned("Job") }, false, false),
            (Pod { priority: SYSTEM_CRITICAL, ..owned("Job") }, true, false),
            (Pod { is_static: true, ..owned("Node") }, true, true),
            (Pod { allows_eviction: true, ..Pod::default() }, false, false),
            (Pod { is_deleted: true, ..owned("Job") }, true, true),
        ] {
            assert_eq!(
                [&usual, &lax].map(|evictor| is_protected(evictor, &pod, Timestamp::MAX)),
                [by_default, when_lax],
                "{pod:?}"
            );
        }
    }
}
