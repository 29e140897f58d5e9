//! What was decided about a pod that a strategy would evict, as the metrics, the log and Events tell it.

use jiff::Timestamp;
use k8s_openapi::Resource;
use k8s_openapi::api::core::v1::{self, ObjectReference};
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::log::Refusal;
use crate::cluster::api::{self, time::to_micro_time};
use crate::cluster::pods::Pod;
use crate::spec::StrategyName;

/// The API server limits the lengths of these fields of an Event.
const LONGEST_INSTANCE: usize = 128;
const LONGEST_NOTE: usize = 1000;

pub enum Decision {
    Evicted,
    DryRun,
    NotEvicted(EvictionError),
}

#[derive(Debug, thiserror::Error)]
pub enum EvictionError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    DisruptionBudget(api::Error),
    #[error("other agents keep changing the ledger of evictions")]
    TooManyConflicts,
    #[error(transparent)]
    Api(#[from] api::Error),
}

impl Decision {
    /// Returns the metric's `result` label, which is also stored.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Evicted => "evicted",
            Self::DryRun => "dry_run",
            Self::NotEvicted(error) => match error {
                EvictionError::DisruptionBudget(_) => "disruption_budget",
                EvictionError::Refused(Refusal::Limit(_)) => "limit",
                EvictionError::Refused(Refusal::OwnerLimit { .. } | Refusal::OwnerBackoff { .. }) => "owner_backoff",
                EvictionError::TooManyConflicts | EvictionError::Api(_) => "error",
            },
        }
    }

    /// `why` is what the strategy has against the pod.
    pub fn note(&self, strategy: StrategyName, why: &str) -> String {
        match self {
            Self::Evicted => format!("Evicted by {strategy}: {why}"),
            Self::DryRun => format!("Would be evicted by {strategy}: {why}; eviction.dry_run is on"),
            Self::NotEvicted(error) => format!("Not evicted by {strategy}, though {why}: {error}"),
        }
    }

    pub fn event(&self, pod: &Pod, node: &str, note: &str, now: Timestamp) -> Event {
        let (kind, reason) = match self {
            Self::Evicted => ("Normal", "Evicted"),
            Self::DryRun => ("Normal", "EvictionDryRun"),
            Self::NotEvicted(error) => match error {
                EvictionError::Refused(_) | EvictionError::DisruptionBudget(_) => ("Warning", "EvictionBlocked"),
                EvictionError::TooManyConflicts | EvictionError::Api(_) => ("Warning", "EvictionFailed"),
            },
        };
        Event {
            metadata: ObjectMeta { generate_name: Some(format!("{}-", pod.name)), ..ObjectMeta::default() },
            event_time: Some(to_micro_time(now)),
            reporting_controller: Some("dacapo".to_owned()),
            reporting_instance: Some(node[..node.len().min(LONGEST_INSTANCE)].to_owned()),
            action: Some("Evict".to_owned()),
            reason: Some(reason.to_owned()),
            type_: Some(kind.to_owned()),
            regarding: Some(ObjectReference {
                api_version: Some(v1::Pod::API_VERSION.to_owned()),
                kind: Some(v1::Pod::KIND.to_owned()),
                namespace: Some(pod.namespace.clone()),
                name: Some(pod.name.clone()),
                uid: Some(pod.uid.clone()),
                ..ObjectReference::default()
            }),
            note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].to_owned()),
            ..Event::default()
        }
    }
}
